#include "Decompose.h"

#include "../Bodies.h"
#include "../DynamicDims/Promises.h"
#include "../Entry.h"
#include "../Provenance.h"
#include "../StandIns.h"
#include "FullPrecision.h"
#include "WideSums.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_DECOMPOSE
#include "distopt/Passes/Passes.h.inc"

void decomposeIn(Block &body, function_ref<bool(Operation *)> keep) {
  // New ops come before the one that they replace, so a walk from the end
  // meets the composites among them too.
  for (Operation *op = &body.back(); op;) {
    auto composite = dyn_cast<CompositeOpInterface>(op);
    if (!composite || keep(op)) {
      op = op->getPrevNode();
      continue;
    }
    dist::InheritingBuilder builder(op);
    builder.inherit(nn::kFullPrecision, op);
    Value value = composite.decompose(builder);
    if (dist::ShardingAttr sharding = dist::getSharding(op->getResult(0)))
      value = dist::ConstraintOp::create(builder, value, sharding);
    op->getResult(0).replaceAllUsesWith(value);
    std::exchange(op, op->getPrevNode())->erase();
  }
}

LogicalResult decomposeComposites(func::FuncOp function,
                                  function_ref<bool(Operation *)> keep) {
  for (Block *body : bodiesOf(function)) {
    decomposeIn(*body, keep);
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

struct DecomposePass : impl::DecomposeBase<DecomposePass> {
  static LogicalResult run(ModuleOp module) {
    FailureOr<func::FuncOp> function = getEntry(module, State::Valid);
    if (failed(function))
      return failure();
    applyPromises(*function);
    if (module->hasAttr(nn::kPrecision))
      markWrittenWeights(*function);
    bool isDynamic = module->hasAttr(dist::kStandIn);
    auto isPromise = [&](Operation *op) {
      return isDynamic && isa<nn::WithShapeOp>(op);
    };
    if (failed(decomposeComposites(*function, isPromise)) ||
        (isDynamic && failed(dropNeedlessPromises(*function))))
      return failure();
    for (Block *body : bodiesOf(*function))
      widenSums(*body);
    return success();
  }

  void runOnOperation() override {
    if (failed(runForAnySize(getOperation(), run)))
      signalPassFailure();
  }
};

} // namespace
} // namespace distopt
