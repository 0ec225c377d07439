#include "CpuGroupedGemm.h"

#include <cstring>

namespace distopt {

size_t CpuGroupedGemm::begin(std::span<std::byte *const> buffers) {
  using enum GroupedGemm::View;
  constexpr int64_t kTilesPerCore = 4;
  std::span ends(reinterpret_cast<const int64_t *>(buffers[Ends]),
                 grouped.groups);
  int64_t total = std::max<int64_t>(grouped.clampEnd(ends.back(), 0), 1),
          tiles = cores == 1 ? 1 : kTilesPerCore * cores;
  size_t scratchBytes = 0;
  groups.clear();
  grouped.forEachGroup(
      ends,
      [&](int64_t rows, GroupedGemm::Offsets at) {
        CpuGemm gemm(grouped.shapeFor(rows),
                     {static_cast<int>(std::min<int64_t>(
                          ceilDiv(tiles * rows, total), cores)),
                      /*isOnce=*/true});
        scratchBytes = std::max(scratchBytes, gemm.scratchBytes());
        groups.push_back(
            {std::move(gemm),
             {buffers[A] + at.a, buffers[B] + at.b, buffers[C] + at.c},
             rows});
      },
      [&](Interval bytes) {
        std::memset(buffers[C] + bytes.offset, 0, bytes.size);
      });
  // The last tiles leave the other cores idle for less time if they are the
  // smallest.
  std::ranges::sort(groups, std::greater(), [](const Group &group) {
    return group.rows / group.gemm.items();
  });
  int64_t endItem = 0;
  for (Group &group : groups)
    group.endItem = endItem += group.gemm.items();
  return scratchBytes;
}

bool CpuGroupedGemm::run(int core, int64_t item, std::byte *scratch) {
  Group &group = *std::ranges::upper_bound(groups, item, {}, &Group::endItem);
  return group.gemm.run(core, item - group.endItem + group.gemm.items(),
                        group.operands, scratch);
}

} // namespace distopt
