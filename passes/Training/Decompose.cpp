#include "Decompose.h"

#include "../Entry.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_DECOMPOSE
#include "distopt/Passes/Passes.h.inc"

void decomposeComposites(func::FuncOp function,
                         function_ref<bool(Operation *)> keep) {
  // New ops come before the one that they replace, so a walk from the end
  // meets the composites among them too.
  for (Operation *op = &function.front().back(); op;) {
    auto composite = dyn_cast<CompositeOpInterface>(op);
    if (!composite || keep(op)) {
      op = op->getPrevNode();
      continue;
    }
    dist::InheritingBuilder builder(op);
    Value value = composite.decompose(builder);
    if (dist::ShardingAttr sharding = dist::getSharding(op->getResult(0)))
      value = dist::ConstraintOp::create(builder, value, sharding);
    op->getResult(0).replaceAllUsesWith(value);
    std::exchange(op, op->getPrevNode())->erase();
  }
}

namespace {

struct DecomposePass : impl::DecomposeBase<DecomposePass> {
  void runOnOperation() override {
    FailureOr<func::FuncOp> function = getEntry(getOperation(), State::Valid);
    if (failed(function))
      return signalPassFailure();
    decomposeComposites(*function, [](Operation *) { return false; });
  }
};

} // namespace
} // namespace distopt
