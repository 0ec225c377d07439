#include "LaunchQueue.h"

#include "EmitKernel.h"
#include "RowFusion.h"
#include "SplitReduction.h"

using namespace mlir;

namespace distopt::exec {

LaunchQueue::Run &LaunchQueue::currentRun() {
  Block *block = lowering.builder().getInsertionBlock();
  Block::iterator point = lowering.builder().getInsertionPoint();
  Operation *previous = point == block->begin() ? nullptr : &*std::prev(point);
  auto continues = [&](const Run &run) {
    for (Operation *op = previous; op != run.previous; op = op->getPrevNode())
      if (!op || !(isa<AllocOp>(op) || isMemoryEffectFree(op)))
        return false;
    return run.block == block;
  };
  if (runs.empty() || !continues(runs.back()))
    runs.emplace_back().block = block;
  runs.back().previous = previous;
  return runs.back();
}

void LaunchQueue::push(KernelSection section) {
  for (KernelSection &part : splitReduction(std::move(section), lowering))
    appendFusingRows(currentRun().kernels, std::move(part));
}

/// The memory that the kernel's sections use.
static SetVector<Value> basesOf(const KernelSections &kernel) {
  SetVector<Value> bases;
  for (const KernelSection &section : kernel) {
    for (const KernelSection::Access &access : accessesOf(section))
      bases.insert(access.buffer.base);
    for (const KernelDraft::IndexedBuffer &indexed : section.indexedBuffers)
      bases.insert(indexed.buffer.base);
  }
  return bases;
}

void LaunchQueue::flush() {
  DenseMap<Value, int> kernelsThatUse;
  for (const Run &run : runs)
    for (const KernelSections &kernel : run.kernels)
      for (Value base : basesOf(kernel))
        ++kernelsThatUse[base];

  OpBuilder::InsertionGuard guard(lowering.builder());
  SmallVector<Value> unneeded;
  for (Run &run : runs) {
    if (run.previous)
      lowering.builder().setInsertionPointAfter(run.previous);
    else
      lowering.builder().setInsertionPointToStart(run.block);
    for (KernelSections &kernel : run.kernels) {
      // A buffer from outside a loop's body may have users that are not lowered
      // yet.
      SmallVector<Value> locals =
          prepareRows(kernel, [&](const Buffer &buffer) {
            auto temporary = buffer.base.getDefiningOp<AllocOp>();
            return temporary && temporary->getBlock() == run.block &&
                   temporary->use_empty() && kernelsThatUse[temporary] == 1;
          });
      emitKernel(kernel, locals, lowering);
      unneeded.append(locals);
    }
  }
  for (Value temporary : unneeded)
    temporary.getDefiningOp()->erase();
  runs.clear();
}

} // namespace distopt::exec
