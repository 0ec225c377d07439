// Static memory planning: packs buffers with known lifetimes into one arena. A
// round places the buffers in order, each at the lowest offset that is free for
// all of its lifetime. The first round goes from the largest buffer to the
// smallest. The most bytes that are ever live together bound the arena from
// below. While the arena exceeds that bound by more than 1/64, the buffers that
// stick out move to the front for another round.
//
// For example, at most 5 bytes of these buffers are live together:
//
//   Buffer   Bytes   Live      Offset in round 1   In round 2
//   A        3       0 to 1    0                   0
//   B        3       4 to 5    0                   2
//   C        2       1 to 3    3                   3
//   D        2       3 to 4    5                   0
//
// Round 1 takes 7 bytes, and D sticks out. Round 2 starts with D, and takes 5.

#include "distopt/Schedule/Arena.h"

#include "distopt/Support/Shape.h"

#include <algorithm>
#include <limits>
#include <map>

namespace distopt {

/// Puts each buffer in turn at the lowest offset where it fits.
static int64_t packInOrder(std::span<Lifetime *> order, int64_t alignment) {
  std::vector<Lifetime> byOffset;
  int64_t size = 0;
  for (Lifetime *buffer : order) {
    int64_t offset = 0;
    for (const Lifetime &placed : byOffset) {
      if (placed.offset >= offset + buffer->bytes)
        break;
      if (placed.first <= buffer->last && buffer->first <= placed.last)
        offset =
            std::max(offset, roundUp(placed.offset + placed.bytes,
                                     buffer->alignment.value_or(alignment)));
    }
    buffer->offset = offset;
    byOffset.insert(
        std::ranges::upper_bound(byOffset, offset, {}, &Lifetime::offset),
        *buffer);
    size = std::max(size, roundUp(offset + buffer->bytes, alignment));
  }
  return size;
}

static int64_t mostLiveBytes(std::span<const Lifetime> buffers) {
  std::map<int64_t, int64_t> changes;
  for (const Lifetime &buffer : buffers) {
    changes[buffer.first] += buffer.bytes;
    changes[buffer.last + 1] -= buffer.bytes;
  }
  int64_t live = 0, most = 0;
  for (auto [time, change] : changes)
    most = std::max(most, live += change);
  return most;
}

int64_t packArena(std::span<Lifetime> buffers, int64_t alignment) {
  // The largest buffers go first, so that the small ones fill the gaps.
  std::vector<Lifetime> trial(buffers.begin(), buffers.end());
  std::vector<Lifetime *> order;
  for (Lifetime &buffer : trial)
    order.push_back(&buffer);
  std::ranges::stable_sort(order, std::greater<>(), &Lifetime::bytes);

  // A round takes quadratic time, so many buffers get few rounds.
  constexpr int64_t kMostRounds = 32, kMostPairs = 20'000'000;
  int64_t pairs = std::ssize(buffers) * std::ssize(buffers) + 1;
  int64_t least = mostLiveBytes(buffers);
  int64_t goodEnough = roundUp(least + least / 64, alignment);
  int64_t best = std::numeric_limits<int64_t>::max();
  for (int64_t left = std::clamp<int64_t>(kMostPairs / pairs, 1, kMostRounds);
       left > 0 && best > goodEnough; --left) {
    if (int64_t size = packInOrder(order, alignment); size < best) {
      best = size;
      std::ranges::copy(trial, buffers.begin());
    }
    std::ranges::stable_partition(order, [&](const Lifetime *each) {
      return each->offset + each->bytes > goodEnough;
    });
  }
  return best;
}

} // namespace distopt
