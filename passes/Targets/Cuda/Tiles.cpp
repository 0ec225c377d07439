// The tiled transpose: a map with an input that is contiguous along another
// loop than its output is. A block reads a 32x32 tile along the input's memory
// into shared memory, and then computes along the output's memory, so that both
// accesses coalesce.
//
// For example, the transpose of a 64x128 tensor has 8 blocks. With x as a
// thread's lane in its warp, and y going over 32 values, 8 warps at a time:
//
//   tile[y][x] = in[first1 + y][first0 + x];
//   __syncthreads();
//   out[first0 + y][first1 + x] = tile[x][y];

#include "Scalars.h"
#include "Schedules.h"

using namespace mlir;

namespace distopt {

static constexpr int64_t kSide = kWarpThreads;
static constexpr int64_t kWarps = kBlockThreads / kWarpThreads;
/// This many tiles of the widest type fit into a block's shared memory.
static constexpr size_t kMostTiles = 5;

static bool isReadTransposed(const LoopNest::Operand &operand, size_t loop) {
  return !operand.yielded && absOf(operand.strides[loop]) == 1 &&
         std::abs(operand.strides.back().magnitude()) > 1;
}

std::optional<size_t> findTransposedLoop(const LoopNest &nest) {
  // A shorter loop leaves most of a tile empty, and the cache serves it well.
  auto fillsATile = [](LoopNest::Loop loop) {
    return loop.size.typical() >= kSide / 2;
  };
  if (nest.iterations(/*sequential=*/true) != 1 || nest.loops.empty() ||
      !fillsATile(nest.loops.back()))
    return std::nullopt;
  for (const LoopNest::Operand &operand : nest.sections.front().operands)
    for (auto [number, loop] : llvm::enumerate(nest.loops))
      if (fillsATile(loop) && isReadTransposed(operand, number))
        return number;
  return std::nullopt;
}

/// Has the block's warps go through a tile, with `x` as the lane of a warp that
/// moves along `along`, and `y` moving along `down`.
static void forEachInTile(KernelWriter &out, size_t along, size_t down,
                          function_ref<void()> write) {
  out.openUnrolled("turn", kSide / kWarps);
  out.line("const int y = turn * ", kWarps, " + threadIdx.x / ", kSide, ";");
  out.defineIndex(concat("i", along), concat("first", along, " + x"));
  out.defineIndex(concat("i", down), concat("first", down, " + y"));
  out.open("if (i", along, " < ", out.indexOf(out.nest.loops[along].size),
           " && i", down, " < ", out.indexOf(out.nest.loops[down].size), ")");
  write();
  out.close();
  out.close();
}

Grid writeTiles(KernelWriter &out, size_t transposed) {
  const LoopNest::Section &section = out.nest.sections.front();
  size_t innermost = out.nest.loops.size() - 1;
  Size tiles = 1;
  for (size_t loop : {innermost, transposed}) {
    Size count = ceilDiv(out.nest.loops[loop].size, kSide);
    out.defineIndex(concat("first", loop),
                    concat(out.firstOfBlock(1), " / ", out.indexOf(tiles),
                           " % ", out.indexOf(count), " * ", kSide));
    tiles *= count;
  }
  auto others = llvm::filter_to_vector(
      llvm::seq(innermost), [&](size_t loop) { return loop != transposed; });
  out.defineCounters(concat(out.firstOfBlock(1), " / ", out.indexOf(tiles)),
                     others);
  out.line("const int x = threadIdx.x % ", kSide, ";");

  SmallVector<std::string> loads;
  for (const LoopNest::Operand &operand : section.operands) {
    if (!isReadTransposed(operand, transposed) || loads.size() == kMostTiles)
      continue;
    // With one element of padding in each row, a column's elements are in
    // different banks.
    std::string tile = out.freshName("tile");
    out.line("__shared__ ", cudaType(operand.element.getType()), " ", tile, "[",
             kSide, "][", kSide + 1, "];");
    loads.push_back(concat(tile, "[y][x] = ", out.inMemory(operand), ";"));
    out.redirect(operand.view, tile + "[x][y]");
  }
  forEachInTile(out, transposed, innermost, [&] {
    for (const std::string &load : loads)
      out.line(load);
  });
  out.line("__syncthreads();");
  forEachInTile(out, innermost, transposed, [&] { out.writeElement(section); });
  return {tiles * out.packsIn(others)};
}

} // namespace distopt
