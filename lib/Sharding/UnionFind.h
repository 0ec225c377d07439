#ifndef DISTOPT_LIB_SHARDING_UNIONFIND_H
#define DISTOPT_LIB_SHARDING_UNIONFIND_H

#include <vector>

namespace distopt {

/// A union-find forest.
class UnionFind {
public:
  int add() {
    parents.push_back(static_cast<int>(parents.size()));
    return parents.back();
  }
  int rootOf(int member) {
    while (parents[member] != member)
      member = parents[member] = parents[parents[member]];
    return member;
  }
  void unite(int known, int arriving) {
    parents[rootOf(arriving)] = rootOf(known);
  }

private:
  std::vector<int> parents;
};

} // namespace distopt

#endif // DISTOPT_LIB_SHARDING_UNIONFIND_H
