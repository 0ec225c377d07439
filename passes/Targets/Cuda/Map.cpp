// The elementwise schedule, with one thread for each pack of the parallel
// loops. For example, the exponential of 1000x512 floats is one loop of 128,000
// packs, in 500 blocks:
//
//   item = blockIdx.x * 256 + threadIdx.x;
//   if (item >= 128000) return;
//   store(&out[item * 4], exp(load<4>(&in[item * 4])));
//
// In a scatter or a scan, each thread also runs the sequential loops in order.

#include "Schedules.h"

using namespace mlir;

namespace distopt {

Grid writeMap(KernelWriter &out) {
  SmallVector<size_t> parallel = out.nest.loopsThatAre(/*sequential=*/false);
  bool hasSequentialLoops = parallel.size() < out.nest.loops.size();
  Size items = out.packsIn(parallel);
  // Threads that run for long are spread over as many blocks as can be.
  int64_t threads = hasSequentialLoops ? kWarpThreads : kBlockThreads;
  out.defineIndex("item", out.firstOfBlock(threads) + " + (int)threadIdx.x");
  out.line("if (item >= ", out.indexOf(items), ") return;");
  out.defineCounters("item", parallel);
  if (hasSequentialLoops)
    out.openSequentialLoop(/*lanes=*/1);
  out.writePack(out.nest.sections.front());
  if (hasSequentialLoops)
    out.close();
  return {ceilDiv(items, threads), threads};
}

} // namespace distopt
