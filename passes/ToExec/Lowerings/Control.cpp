// Lowers loops and branches to `exec`'s. A loop updates its carried values in
// place.

#include "ExternalModels.h"
#include "distopt/Exec/Scalars.h"
#include "distopt/NN/NN.h"

using namespace mlir;
using distopt::exec::Buffer;
using distopt::exec::Lowering;

namespace distopt::nn {

/// Returns the buffers of a loop's inputs. A carried input gets the buffer of
/// its result.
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

template <typename Op>
concept ForOrWhile = llvm::is_one_of<Op, ForOp, WhileOp>::value;

static bool fuses(ForOrWhile auto op, unsigned operand) {
  return operand < op.getNumResults();
}

static Value updatedOperand(ForOrWhile auto op, unsigned result) {
  return op.getOperand(result);
}

static void lowerOp(ForOp op, Lowering &lowering) {
  SmallVector<Buffer> buffers = startLoop(op, lowering);
  Block &body = exec::ForOp::create(lowering.builder(), op.getCount())
                    .getRegion()
                    .emplaceBlock();
  body.addArgument(lowering.builder().getI64Type(), op.getLoc());
  lowering.runInside(body, *op.getBody(), buffers,
                     ArrayRef(buffers).take_front(op.getNumResults()));
}

static void lowerOp(WhileOp op, Lowering &lowering) {
  SmallVector<Buffer> buffers = startLoop(op, lowering);
  auto loop = exec::WhileOp::create(
      lowering.builder(), conditionIn(buffers[0], lowering), op.getUnlikely());
  lowering.runInside(loop.getRegion().emplaceBlock(), *op.getBody(), buffers,
                     ArrayRef(buffers).take_front(op.getNumResults()));
}

static bool fuses(IfOp, unsigned) { return false; }

static void lowerOp(IfOp op, Lowering &lowering) {
  Value condition = conditionIn(lowering.bufferOf(op.getCondition()), lowering);
  auto inputs = llvm::map_to_vector(
      op.getInputs(), [&](Value input) { return lowering.bufferOf(input); });
  auto results = llvm::map_to_vector(
      op.getResults(), [&](Value result) { return lowering.define(result); });
  auto branch = exec::IfOp::create(lowering.builder(), condition);
  for (auto [into, from] : llvm::zip(branch->getRegions(), op->getRegions()))
    lowering.runInside(into.emplaceBlock(), from.front(), inputs, results);
}

void attachControl(MLIRContext &context) {
  exec::attach<exec::AsBuffers, ForOp, WhileOp, IfOp>(context);
}

} // namespace distopt::nn
