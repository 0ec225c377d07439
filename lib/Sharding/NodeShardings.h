#ifndef DISTOPT_LIB_SHARDING_NODESHARDINGS_H
#define DISTOPT_LIB_SHARDING_NODESHARDINGS_H

#include "Propagation.h"

#include <deque>

namespace distopt {

/// Caches the traffic between pairs of layouts. A program has few distinct
/// layouts.
class TrafficTable {
public:
  explicit TrafficTable(const Mesh &mesh) : mesh(mesh) {}

  /// Returns how many elements all ranks receive in a reshard.
  int64_t elements(int from, int to);
  /// Returns how many elements all ranks receive in an exchange through an
  /// index map.
  int64_t fetched(int from, int map, int to);

  Interner<Layout> layouts;
  Interner<IndexMap> maps;

private:
  const Mesh &mesh;
  /// The table is indexed by `from` and then `to`. An entry is negative until
  /// it is known.
  std::vector<std::vector<int64_t>> traffic;
  std::map<std::tuple<int, int, int>, int64_t> fetches;
};

/// One way to shard the nodes that have a given op signature.
struct NodeSharding {
  int signature = 0;
  Assignment assignment;
  /// The tensors' layouts, as numbers in the traffic table.
  std::vector<int> operands, results;
  /// An op that can fetch also has the numbers of its index maps, and of the
  /// layouts into which its partial operands are reduced first.
  std::vector<int> maps, reduced;
  /// The product of one rank's factor sizes if the op is heavy, and otherwise
  /// 0.
  int64_t work = 0;
};

/// Numbers the node shardings that lists of candidates lead to. Each sharding
/// is worked out once, however many nodes try it and however often.
class NodeShardings {
public:
  NodeShardings(const ShardingGraph &graph, const DimLayouts &dimLayouts,
                TrafficTable &table);

  const NodeSharding &operator[](int sharding) const {
    return entries[sharding].sharding;
  }
  /// Returns the sharding that starts from the signature's annotations and
  /// takes, in order, each of `candidates` that still fits.
  int withCandidates(int signature,
                     std::span<const CandidateSharding> candidates);
  /// Returns whether the node sharding includes the candidate.
  bool honours(int sharding, const CandidateSharding &candidate) {
    return outcomeOf(sharding, candidate).isHonoured;
  }
  std::vector<Assignment> assignments() const;

private:
  /// The effect of adding one candidate to one node sharding.
  struct Outcome {
    int factor = 0, dimLayout = 0;
    int next = 0;
    bool isHonoured = false;
  };
  struct Entry {
    NodeSharding sharding;
    std::vector<Outcome> outcomes;
  };

  int numberOf(int signature, const Assignment &assignment);
  NodeSharding describe(int signature, const Assignment &assignment);
  Outcome outcomeOf(int sharding, const CandidateSharding &candidate);

  const ShardingGraph &graph;
  const DimLayouts &dimLayouts;
  TrafficTable &table;
  Interner<std::pair<int, Assignment>> numbers;
  /// The first entries hold just the signatures' annotations, and have the same
  /// numbers as the signatures.
  std::deque<Entry> entries;
};

} // namespace distopt

#endif // DISTOPT_LIB_SHARDING_NODESHARDINGS_H
