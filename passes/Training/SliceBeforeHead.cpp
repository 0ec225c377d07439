// A loss often drops each row's last logits, as `logits[:, :-1]` does. Taking
// that slice before the head gives the same numbers, and leaves the head and
// the loss with the same rows, so that they can run in blocks.

#include "passes/Analysis/Logits.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/OpRules.h"
#include "passes/Analysis/TensorExpression.h"
#include "passes/Verify/States.h"

using namespace mlir;
using distopt::dist::shapeOf;
using distopt::nn::Expr;

namespace distopt {

#define GEN_PASS_DEF_SLICEBEFOREHEAD
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Returns the slice of rows that is the only use of the product, if there is
/// one, and adds the elementwise ops between the two to `chain`.
nn::SliceOp sliceOfRows(Operation *product,
                        SmallVectorImpl<Operation *> &chain) {
  for (Operation *op = product;
       op->hasOneUse() && !op->hasAttr(dist::kSharding);) {
    op = *op->user_begin();
    if (auto slice = dyn_cast<nn::SliceOp>(op))
      return shapeOf(slice).back() == shapeOf(product->getResult(0)).back() &&
                     slice.getSteps().back() == 1
                 ? slice
                 : nullptr;
    if (!isPointwise(op))
      break;
    chain.push_back(op);
  }
  return nullptr;
}

/// The ops stay where they are, and so in their modules and pipeline chunks.
void sliceBefore(Operation *product) {
  SmallVector<Operation *> chain{product};
  nn::SliceOp slice = sliceOfRows(product, chain);
  std::optional<Head> head =
      slice ? Head::of(product, shapeOf(product->getResult(0))) : std::nullopt;
  if (!head || !head->isLarge())
    return;
  Sizes shape = shapeOf(slice);
  for (auto [number, op] : llvm::enumerate(chain)) {
    dist::InheritingBuilder builder(op);
    builder.inherit(nn::kModule, op);
    for (OpOperand &operand : op->getOpOperands()) {
      if (number == 0 ? operand.getOperandNumber() == head->weight
                      : operand.get().getDefiningOp() == chain[number - 1])
        continue;
      Expr rows(builder, operand.get());
      for (int64_t dim = 0; dim + 1 < std::ssize(shape); ++dim)
        if (shape[dim] != rows.shape()[dim] || slice.getSteps()[dim] != 1)
          rows = changeAlong(rows, dim, shape[dim], number == 0 ? INT64_MAX : 0,
                             [&](Expr tensor, int64_t own) {
                               return tensor.narrow(own, slice.getStarts()[dim],
                                                    shape[dim],
                                                    slice.getSteps()[dim]);
                             });
      operand.set(rows);
    }
    op->getResult(0).setType(
        dist::withShape(op->getResult(0).getType(), shape));
  }
  slice.replaceAllUsesWith(chain.back()->getResult(0));
  slice.erase();
}

struct SliceBeforeHeadPass
    : ModulePass<impl::SliceBeforeHeadBase<SliceBeforeHeadPass>> {

  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
    if (succeeded(function))
      llvm::for_each(
          llvm::filter_to_vector(llvm::make_pointer_range(function->front()),
                                 isContraction),
          sliceBefore);
    return function;
  }
};

} // namespace
} // namespace distopt
