#include "distopt/Schedule/Arena.h"

#include "distopt/Support/Shape.h"

#include <algorithm>

namespace distopt {

int64_t packArena(std::span<Lifetime> buffers, int64_t alignment) {
  // The largest go first, each at the lowest offset where it fits, so that the
  // small ones fill the gaps.
  std::vector<Lifetime *> bySize, byOffset;
  for (Lifetime &buffer : buffers)
    bySize.push_back(&buffer);
  std::ranges::stable_sort(bySize, std::greater<>(), &Lifetime::bytes);

  int64_t size = 0;
  for (Lifetime *buffer : bySize) {
    buffer->offset = 0;
    for (const Lifetime *placed : byOffset) {
      if (placed->offset >= buffer->offset + buffer->bytes)
        break;
      if (placed->first <= buffer->last && buffer->first <= placed->last)
        buffer->offset = std::max(
            buffer->offset, roundUp(placed->offset + placed->bytes, alignment));
    }
    byOffset.insert(std::ranges::upper_bound(byOffset, buffer->offset, {},
                                             &Lifetime::offset),
                    buffer);
    size = std::max(size, roundUp(buffer->offset + buffer->bytes, alignment));
  }
  return size;
}

} // namespace distopt
