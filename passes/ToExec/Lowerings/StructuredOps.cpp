// How structured ops on tensors become kernels, or parts of them.

#include "ExternalModels.h"
#include "StructuredScalars.h"
#include "distopt/Exec/Scalars.h"
#include "distopt/Linalg/Structure.h"

using namespace mlir;
using distopt::exec::Buffer;
using distopt::exec::Index;
using distopt::exec::Indices;
using distopt::exec::KernelBuilder;

namespace distopt::structured {
namespace {

/// One iteration of an op, in a kernel.
class Iteration {
public:
  Iteration(linalg::LinalgOp op, KernelBuilder &kernel, Indices loops)
      : op(op), kernel(kernel), loops(std::move(loops)) {}

  /// The element of an operand that the iteration reads or writes.
  Indices positionIn(OpOperand &operand) {
    Indices at;
    for (AffineExpr index : op.getMatchingIndexingMap(&operand).getResults())
      at.push_back(evaluate(index));
    return at;
  }

  /// Gives the body an element that is not to be read from the operand.
  void provide(OpOperand &operand, Value element) {
    scalars.map(op.getMatchingBlockArgument(&operand), element);
  }

  /// Builds the op's body in the kernel, and returns the kernel's values for
  /// the body's values `wanted`.
  SmallVector<Value> compute(ValueRange wanted) {
    for (OpOperand *operand : op.getOpOperandsMatchingBBargs())
      if (Value element = op.getMatchingBlockArgument(operand);
          !element.use_empty() && !scalars.contains(element))
        provide(*operand, kernel.element(operand->get(), positionIn(*operand)));
    for (Operation &scalar : op.getBlock()->without_terminator()) {
      if (auto index = dyn_cast<linalg::IndexOp>(scalar))
        scalars.map(index.getResult(), kernel.valueOf(loops[index.getDim()]));
      else
        scalars.map(scalar.getResults(),
                    buildScalarOp(kernel.body(), &scalar,
                                  lookUp(scalar.getOperands())));
    }
    return lookUp(wanted);
  }

  SmallVector<Value> computeResults() {
    return compute(op.getBlock()->getTerminator()->getOperands());
  }

private:
  SmallVector<Value> lookUp(ValueRange values) const {
    return llvm::map_to_vector(
        values, [&](Value value) { return scalars.lookup(value); });
  }

  /// `import-linalg` has made sure that no dividend is negative.
  Index evaluate(AffineExpr index) {
    if (auto loop = dyn_cast<AffineDimExpr>(index))
      return loops[loop.getPosition()];
    if (auto constant = dyn_cast<AffineConstantExpr>(index))
      return {constant.getValue()};
    auto binary = cast<AffineBinaryOpExpr>(index);
    Index lhs = evaluate(binary.getLHS()), rhs = evaluate(binary.getRHS());
    if (index.getKind() == AffineExprKind::Add)
      return lhs + rhs;
    if (index.getKind() == AffineExprKind::Mul)
      return lhs * rhs.constant;
    if (index.getKind() == AffineExprKind::CeilDiv)
      lhs = lhs + (rhs.constant - 1);
    Indices digits = kernel.unflatten(lhs, {1, rhs.constant});
    return digits[index.getKind() == AffineExprKind::Mod ? 1 : 0];
  }

  linalg::LinalgOp op;
  KernelBuilder &kernel;
  Indices loops;
  IRMapping scalars;
};

Iteration addLoops(KernelBuilder &kernel, linalg::GenericOp op) {
  return {
      op, kernel,
      kernel.addLoops(Sizes(op.getStaticLoopRanges()), sequentialLoops(op))};
}

void lowerFold(linalg::GenericOp op, Reducer fold, exec::Lowering &lowering) {
  lowering.defineWide(op.getResult(0), [&](Buffer result) {
    KernelBuilder kernel(lowering);
    Iteration iteration = addLoops(kernel, op);
    Value term = iteration.compute(fold.term).front();
    kernel.reduce(result, iteration.positionIn(*op.getDpsInitOperand(0)), term,
                  fold.reduction);
    kernel.launch();
  });
}

void lowerParallel(linalg::GenericOp op, exec::Lowering &lowering) {
  KernelBuilder kernel(lowering);
  Iteration iteration = addLoops(kernel, op);
  Value element = iteration.computeResults().front();
  kernel.store(lowering.define(op.getResult(0)),
               iteration.positionIn(*op.getDpsInitOperand(0)), element);
  kernel.launch();
}

/// Lowers any `linalg.generic` by its definition: each iteration updates the
/// outputs.
void lowerInOrder(linalg::GenericOp op, exec::Lowering &lowering) {
  SmallVector<Buffer> buffers;
  for (auto [result, start] : llvm::zip(op.getResults(), op.getOutputs()))
    buffers.push_back(lowering.defineFrom(result, start));
  KernelBuilder kernel(lowering);
  Iteration iteration = addLoops(kernel, op);
  std::vector<Indices> positions;
  for (auto [output, buffer] : llvm::zip(op.getDpsInitsMutable(), buffers)) {
    positions.push_back(iteration.positionIn(output));
    iteration.provide(output, kernel.loadInOrder(buffer, positions.back()));
  }
  for (auto [buffer, at, element] :
       llvm::zip(buffers, positions, iteration.computeResults()))
    kernel.storeInOrder(buffer, at, element);
  kernel.launch();
}

struct GenericAsKernel
    : BufferOpInterface::ExternalModel<GenericAsKernel, linalg::GenericOp> {
  void lower(Operation *op, exec::Lowering &lowering) const;
  bool fusesOperand(Operation *op, unsigned operand) const;
};

struct MapAsElements
    : ElementOpInterface::ExternalModel<MapAsElements, linalg::MapOp> {
  Value buildElement(Operation *op, exec::KernelBuilder &kernel,
                     const exec::Indices &at) const;
};

} // namespace

void GenericAsKernel::lower(Operation *operation,
                            exec::Lowering &lowering) const {
  auto op = cast<linalg::GenericOp>(operation);
  if (std::optional<Reducer> fold = matchBlankReducer(op))
    lowerFold(op, *fold, lowering);
  else if (op.getNumResults() == 1 &&
           op.getIndexingMapsArray().back().isPermutation())
    lowerParallel(op, lowering);
  else
    lowerInOrder(op, lowering);
}

bool GenericAsKernel::fusesOperand(Operation *operation,
                                   unsigned operand) const {
  auto op = cast<linalg::GenericOp>(operation);
  return operand >= op.getNumDpsInputs() ||
         op.getIndexingMapsArray()[operand].isPermutation();
}

Value MapAsElements::buildElement(Operation *op, KernelBuilder &kernel,
                                  const Indices &at) const {
  return Iteration(cast<linalg::LinalgOp>(op), kernel, at)
      .computeResults()
      .front();
}

void attachStructuredOps(MLIRContext &context) {
  linalg::GenericOp::attachInterface<GenericAsKernel>(context);
  linalg::MapOp::attachInterface<MapAsElements>(context);
}

} // namespace distopt::structured
