// `nn-decompose` replaces each composite op by the primitive ops that define
// it, so that sharding needs rules only for primitives. For example, `silu(x)`
// becomes `x * sigmoid(x)`. It then widens sums of 16-bit floats (WideSums.h).

#include "Decompose.h"

#include "FullPrecision.h"
#include "WideSums.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/OpRules.h"

#include "passes/Verify/States.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_DECOMPOSE
#include "distopt/Passes/Passes.h.inc"

LogicalResult decomposeComposites(func::FuncOp function,
                                  function_ref<bool(Operation *)> keep) {
  function.walk([&](nn::CustomGradientOp op) {
    if (keep(op))
      return;
    op->replaceAllUsesWith(op.getValues());
    op.erase();
  });
  for (Block *body : bodiesOf(function)) {
    // A backward pass is decomposed once it has been copied out of its op.
    if (isa<nn::CustomGradientOp>(body->getParentOp()))
      continue;
    nn::decomposeIn(*body, keep);
    for (Operation &op : *body)
      if (llvm::any_of(op.getOperands(), [&](Value operand) {
            return operand.getParentBlock() != body;
          }))
        return emitError(op.getLoc(), "random numbers are counted by step, and "
                                      "cannot be drawn in a loop or a branch");
  }
  return success();
}

namespace {

struct DecomposePass : ModulePass<impl::DecomposeBase<DecomposePass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
    if (failed(function))
      return failure();

    if (module->hasAttr(nn::kPrecision))
      markWrittenWeights(*function);
    if (failed(
            decomposeComposites(*function, [](Operation *) { return false; })))
      return failure();
    for (Block *body : bodiesOf(*function))
      widenSums(*body);
    return success();
  }
};

} // namespace
} // namespace distopt
