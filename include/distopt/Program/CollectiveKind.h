#ifndef DISTOPT_PROGRAM_COLLECTIVEKIND_H
#define DISTOPT_PROGRAM_COLLECTIVEKIND_H

#include <array>
#include <cstddef>
#include <cstdint>

namespace distopt {

enum class CollectiveKind : uint8_t {
  AllReduce,
  AllGather,
  ReduceScatter,
  AllToAll
};

/// The kinds' names, in the order of the enum.
constexpr std::array kCollectiveNames{"all_reduce", "all_gather",
                                      "reduce_scatter", "all_to_all"};

inline const char *toString(CollectiveKind kind) {
  return kCollectiveNames[static_cast<size_t>(kind)];
}

} // namespace distopt

#endif // DISTOPT_PROGRAM_COLLECTIVEKIND_H
