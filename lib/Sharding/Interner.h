#ifndef DISTOPT_LIB_SHARDING_INTERNER_H
#define DISTOPT_LIB_SHARDING_INTERNER_H

#include <map>
#include <vector>

namespace distopt {

/// Numbers distinct values from 0, so that they are cheap to compare and to
/// look up. A reference to an interned value stays valid.
template <typename T>
class Interner {
public:
  int numberOf(const T &value) {
    auto [entry, isNew] = numbers.try_emplace(value, values.size());
    if (isNew)
      values.push_back(&entry->first);
    return entry->second;
  }

  const T &operator[](int number) const { return *values[number]; }

private:
  std::map<T, int> numbers;
  std::vector<const T *> values;
};

} // namespace distopt

#endif // DISTOPT_LIB_SHARDING_INTERNER_H
