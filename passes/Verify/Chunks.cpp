#include "Chunks.h"

#include "States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

LogicalResult verifyChunkStages(func::FuncOp function) {
  DenseMap<int64_t, Operation *> firstOps;
  for (Operation &op : function.front().without_terminator()) {
    PlaceAttr place = getPlace(&op);
    if (!place.isRepeated())
      continue;
    Operation *first =
        firstOps.try_emplace(place.getChunk(), &op).first->second;
    if (place.getStages().size() == 1 &&
        place.getStages() == getPlace(first).getStages())
      continue;
    InFlightDiagnostic error = emitError(op.getLoc(), "all of chunk ")
                               << place.getChunk() << " must be on one stage";
    if (first != &op)
      error.attachNote(first->getLoc()) << "this is on another";
    return error;
  }
  return success();
}

LogicalResult verifyServingOps(func::FuncOp function) {
  for (Operation &op : function.front().without_terminator()) {
    PlaceAttr place = getPlace(&op);
    bool serves = (op.hasTrait<Relayout>() && !isa<ConstraintOp>(op)) ||
                  op.hasTrait<Rematerializable>() ||
                  op.hasTrait<CastsElements>();
    if (!serves || !place.isRepeated())
      continue;
    SmallVector<PlaceAttr> around;
    for (Value operand : op.getOperands())
      around.push_back(getPlace(operand));
    for (OpOperand &use : op.getUses())
      around.push_back(getPlace(use));
    llvm::erase_if(around, [](PlaceAttr each) { return !each.isRepeated(); });
    if (!around.empty() && llvm::none_of(around, [&](PlaceAttr each) {
          return each.getChunk() == place.getChunk();
        }))
      return emitError(op.getLoc())
             << describe(&op) << " is in chunk " << place.getChunk()
             << ", but what it serves is in chunk " << around.back().getChunk();
  }
  return success();
}

} // namespace distopt
