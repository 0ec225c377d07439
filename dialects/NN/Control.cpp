// Loops and branches.

#include "distopt/Exec/Lowering.h"
#include "distopt/NN/NN.h"

using namespace mlir;
using distopt::exec::Buffer;
using distopt::exec::Lowering;

namespace distopt::nn {

bool ForOp::isLoop() { return true; }
bool WhileOp::isLoop() { return true; }
bool IfOp::isLoop() { return false; }

std::optional<int64_t> ForOp::getRuns() { return getCount(); }
std::optional<int64_t> WhileOp::getRuns() { return std::nullopt; }
std::optional<int64_t> IfOp::getRuns() { return std::nullopt; }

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

//===----------------------------------------------------------------------===//
// Lowerings
//===----------------------------------------------------------------------===//

/// The buffers of a loop's inputs. Those that are carried are its results'.
static SmallVector<Buffer> startLoop(Operation *op, Lowering &lowering) {
  SmallVector<Buffer> buffers;
  for (auto [number, input] : llvm::enumerate(op->getOperands()))
    buffers.push_back(number < op->getNumResults()
                          ? lowering.defineFrom(op->getResult(number), input)
                          : lowering.bufferOf(input));
  return buffers;
}

static Value conditionIn(Buffer buffer, Lowering &lowering) {
  return lowering.view(buffer, 0, {}, {});
}

bool ForOp::fusesOperand(unsigned operand) { return operand < getNumResults(); }

void ForOp::lower(Lowering &lowering) {
  SmallVector<Buffer> buffers = startLoop(*this, lowering);
  Block &body = exec::ForOp::create(lowering.builder(), getCount())
                    .getRegion()
                    .emplaceBlock();
  body.addArgument(lowering.builder().getI64Type(), getLoc());
  lowering.runInside(body, *getBody(), buffers,
                     ArrayRef(buffers).take_front(getNumResults()));
}

bool WhileOp::fusesOperand(unsigned operand) {
  return operand < getNumResults();
}

void WhileOp::lower(Lowering &lowering) {
  SmallVector<Buffer> buffers = startLoop(*this, lowering);
  auto loop = exec::WhileOp::create(lowering.builder(),
                                    conditionIn(buffers[0], lowering));
  lowering.runInside(loop.getRegion().emplaceBlock(), *getBody(), buffers,
                     ArrayRef(buffers).take_front(getNumResults()));
}

bool IfOp::fusesOperand(unsigned) { return false; }

void IfOp::lower(Lowering &lowering) {
  Value condition = conditionIn(lowering.bufferOf(getCondition()), lowering);
  auto inputs = llvm::map_to_vector(
      getInputs(), [&](Value input) { return lowering.bufferOf(input); });
  auto results = llvm::map_to_vector(
      getResults(), [&](Value result) { return lowering.define(result); });
  auto branch = exec::IfOp::create(lowering.builder(), condition);
  for (auto [into, from] :
       llvm::zip(branch->getRegions(), (*this)->getRegions()))
    lowering.runInside(into.emplaceBlock(), from.front(), inputs, results);
}

} // namespace distopt::nn
