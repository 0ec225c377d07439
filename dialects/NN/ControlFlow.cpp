// The interface methods and verifiers of the ops that have bodies.

#include "distopt/NN/NN.h"

using namespace mlir;

namespace distopt::nn {

bool ForOp::isLoop() { return true; }
bool WhileOp::isLoop() { return true; }
bool IfOp::isLoop() { return false; }
bool AtExpertsOp::isLoop() { return false; }

std::optional<Size> ForOp::getRuns() { return getCount(); }
std::optional<Size> WhileOp::getRuns() { return std::nullopt; }
std::optional<Size> IfOp::getRuns() { return std::nullopt; }
std::optional<Size> AtExpertsOp::getRuns() { return 1; }

//===----------------------------------------------------------------------===//
// Verifiers
//===----------------------------------------------------------------------===//

static LogicalResult verifyBodies(Operation *op, ValueRange inputs) {
  for (Region &region : op->getRegions()) {
    if (region.getArgumentTypes() != inputs.getTypes())
      return op->emitOpError("needs a body whose arguments are its inputs");
    if (region.front().empty() || !isa<YieldOp>(region.front().back()) ||
        region.front().back().getOperandTypes() != op->getResultTypes())
      return op->emitOpError("needs a body that yields its results");
  }
  return success();
}

static LogicalResult verifyLoop(Operation *op) {
  if (op->getNumOperands() < op->getNumResults() ||
      op->getOperands().take_front(op->getNumResults()).getTypes() !=
          op->getResultTypes())
    return op->emitOpError("needs results like its first inputs");
  return verifyBodies(op, op->getOperands());
}

LogicalResult ForOp::verifyRegions() { return verifyLoop(*this); }

LogicalResult WhileOp::verifyRegions() {
  if (getNumResults() == 0 ||
      getType(0) !=
          RankedTensorType::get({}, IntegerType::get(getContext(), 1)))
    return emitOpError("needs a tensor<i1> as its first carried value");
  return verifyLoop(*this);
}

LogicalResult IfOp::verifyRegions() { return verifyBodies(*this, getInputs()); }

LogicalResult AtExpertsOp::verifyRegions() {
  if (getInputs().empty() || dist::shapeOf(getInputs()[0]).size() != 2 ||
      !getElementTypeOrSelf(getInputs()[0]).isInteger(64))
    return emitOpError("needs the ids as its first input");
  if (getRows().size() != getInputs().size() ||
      getRows().find_first_not_of("tp-") != StringRef::npos)
    return emitOpError("needs 't', 'p' or '-' for each input");
  if (std::optional<std::string> why = getExperts().getValue().whyUnfitFor(
          Sizes{static_cast<int64_t>(getCount())}))
    return emitOpError("needs a sharding of its experts: ") << *why;
  if (getAxes() && getCapacity() == 0)
    return emitOpError("needs room for a row");
  return verifyBodies(*this, getInputs());
}

} // namespace distopt::nn
