#include "Schedules.h"

using namespace mlir;

namespace distopt {

Grid writeMap(KernelWriter &out) {
  SmallVector<size_t> parallel = out.nest.loopsThatAre(/*sequential=*/false);
  bool hasSteps = parallel.size() < out.nest.loops.size();
  int64_t items = out.packsIn(parallel);
  // Threads that run for long are spread over as many blocks as can be.
  int64_t threads = hasSteps ? kWarpThreads : kBlockThreads;
  out.defineIndex("item", out.firstOfBlock(threads) + " + (int)threadIdx.x");
  out.line("if (item >= ", items, ") return;");
  out.defineCounters("item", parallel);
  if (hasSteps)
    out.openSteps(/*lanes=*/1);
  out.writePack(out.nest.sections.front());
  if (hasSteps)
    out.close();
  return {ceilDiv(items, threads), threads};
}

} // namespace distopt
