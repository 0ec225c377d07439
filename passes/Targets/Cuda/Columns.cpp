// The column reduction: a reduction whose innermost loop is parallel, such as a
// bias's gradient. An *item* is one pack of outputs. Neighbouring threads take
// neighbouring items, so that their loads coalesce. The threads of a block that
// share an item are its *lanes*. They divide the reduced loops among them, and
// then combine their totals in shared memory.
//
// For example, a sum over dim 0 of 128x256 floats has 64 items of 4 floats.
// Each of two blocks has 32 items with 8 lanes each:
//
//   item = blockIdx.x * 32 + threadIdx.x % 32;
//   lane = threadIdx.x / 32;
//   for (i = lane; i < 128; i += 8)
//     total += load<4>(&in[i * 256 + item * 4]);
//   downColumn<8, 32>(total, add);
//   if (lane == 0) store(&out[item * 4], total);

#include "Scalars.h"
#include "Schedules.h"

using namespace mlir;

namespace distopt {

Grid writeColumns(KernelWriter &out) {
  constexpr int64_t kLeastIterationsOfALane = 4;
  const LoopNest::Section &section = out.nest.sections.front();
  const LoopNest::Operand &output = section.operands.back();
  SmallVector<size_t> parallel = out.nest.loopsThatAre(/*sequential=*/false);
  Size items = out.packsIn(parallel);
  int64_t iterations = out.nest.iterations(/*sequential=*/true).typical();
  int64_t lanes = std::clamp<int64_t>(
      llvm::bit_floor<uint64_t>(iterations / kLeastIterationsOfALane), 1,
      kBlockThreads / std::min<int64_t>(llvm::PowerOf2Ceil(std::max<int64_t>(
                                            items.typical(), 1)),
                                        kWarpThreads));
  int64_t columns = kBlockThreads / lanes;

  out.defineIndex("item", concat(out.firstOfBlock(columns),
                                 " + (int)threadIdx.x % ", columns));
  out.line("const int lane = threadIdx.x / ", columns, ";");
  out.line(out.packType(output), " total = {{",
           llvm::join(SmallVector<std::string>(out.width(),
                                               cudaLiteral(section.initial)),
                      ", "),
           "}};");
  out.redirect(output.view, out.elementOf("total"));
  // Threads past the last item stay, since barriers need them all.
  out.open("if (item < ", out.indexOf(items), ")");
  out.defineCounters("item", parallel);
  out.openSequentialLoop(lanes);
  out.writePack(section);
  out.close();
  out.close();
  if (lanes > 1)
    out.line("downColumn<", lanes, ", ", columns, ">(total, ",
             KernelWriter::combinerOf(section), ");");
  out.open("if (item < ", out.indexOf(items), " && lane == 0)");
  out.defineCounters("item", parallel);
  out.storePack(output, "total");
  out.close();
  return {ceilDiv(items, columns)};
}

} // namespace distopt
