#include "Scalars.h"
#include "Schedules.h"

using namespace mlir;

namespace distopt {

Grid writeColumns(KernelWriter &out) {
  constexpr int64_t kLeastStepsOfALane = 4;
  const LoopNest::Section &section = out.nest.sections.front();
  const LoopNest::Operand &output = section.operands.back();
  SmallVector<size_t> parallel = out.nest.loopsThatAre(/*sequential=*/false);
  int64_t items = out.packsIn(parallel);
  int64_t steps = out.nest.iterations(/*sequential=*/true);
  // The threads that share an item are its lanes.
  int64_t lanes = std::clamp<int64_t>(
      llvm::bit_floor<uint64_t>(steps / kLeastStepsOfALane), 1,
      kBlockThreads /
          std::min<int64_t>(llvm::PowerOf2Ceil(items), kWarpThreads));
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
  out.open("if (item < ", items, ")");
  out.defineCounters("item", parallel);
  out.openSteps(lanes);
  out.writePack(section);
  out.close();
  out.close();
  if (lanes > 1)
    out.line("downColumn<", lanes, ", ", columns, ">(total, ",
             KernelWriter::combinerOf(section), ");");
  out.open("if (item < ", items, " && lane == 0)");
  out.defineCounters("item", parallel);
  out.storePack(output, "total");
  out.close();
  return {ceilDiv(items, columns)};
}

} // namespace distopt
