#ifndef DISTOPT_SCHEDULE_ARENA_H
#define DISTOPT_SCHEDULE_ARENA_H

#include <cstdint>
#include <optional>
#include <span>

namespace distopt {

/// A buffer that is live from the time `first` to the time `last`, both
/// included.
struct Lifetime {
  int64_t bytes = 0;
  int64_t first = 0, last = 0;
  int64_t offset = 0;
  /// A divisor of the arena's alignment, if this buffer needs no more than
  /// that.
  std::optional<int64_t> alignment;
};

/// Gives the buffers offsets, multiples of `alignment`, such that no two
/// buffers that are live together overlap. Returns the size of the arena.
int64_t packArena(std::span<Lifetime> buffers, int64_t alignment);

} // namespace distopt

#endif // DISTOPT_SCHEDULE_ARENA_H
