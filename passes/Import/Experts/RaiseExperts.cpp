// `nn-raise-experts` turns a mixture as models write it into one whose ops each
// work on single tokens. With `order` for the argsort of the chosen experts:
//
//   rows = x[order / 2]                         h = routed(x, up, ids)
//   h = grouped(rows, up, ends)           =>    a = gates * act(h)
//   y = grouped(act(h), down, ends)             y = routed(a, down, ids)
//   y = sum(gates * y[inverse], choices)
//
// The sort of the global batch is gone, so any plan can shard the tokens.
// `dist-expand-experts` later sorts each rank's own tokens of one micro-batch.

#include "MaskedGroups.h"
#include "TokenRows.h"
#include "Unsort.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Cloner.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_RAISEEXPERTS
#include "distopt/Passes/Passes.h.inc"

namespace {

struct RaiseExpertsPass : ModulePass<impl::RaiseExpertsBase<RaiseExpertsPass>> {
  bool hasWork(ModuleOp module) override {
    return module
        .walk([](Operation *op) {
          auto matmul = dyn_cast<nn::MatmulOp>(op);
          return isa<nn::GroupedMatmulOp>(op) ||
                         (matmul && mayHaveMaskedGroups(matmul))
                     ? WalkResult::interrupt()
                     : WalkResult::advance();
        })
        .wasInterrupted();
  }

  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
    if (failed(function))
      return failure();
    // Inner bodies go first, since an unused loop is erased with its body.
    for (SmallVector<Block *> bodies = bodiesOf(*function);
         Block *body : llvm::reverse(bodies))
      raise(*body);
    return success();
  }

  void raise(Block &body) {
    for (nn::MatmulOp op : llvm::to_vector(body.getOps<nn::MatmulOp>()))
      raiseMaskedGroups(op);
    if (body.getOps<nn::GroupedMatmulOp>().empty())
      return;
    for (nn::ArgsortOp sort : llvm::to_vector(body.getOps<nn::ArgsortOp>()))

      unsort(sort);
    for (nn::GroupedMatmulOp op :
         llvm::to_vector(body.getOps<nn::GroupedMatmulOp>())) {
      // More is proved of indices where the number of tokens is known.
      requireStatic(dist::shapeOf(op.getLhs())[0]);
      remarkMissed(op, getArgument())
          << remark::reason("its groups are not a histogram of the keys by "
                            "which its rows are sorted");
      routeByGroup(op);
    }
    eraseUnused(body, wouldOpBeTriviallyDead);
    for (Operation &op : body)
      sumInRoutedMatmul(&op);
    for (auto op : body.getOps<nn::RoutedMatmulOp>())
      readTokenRows(op);
    eraseUnused(body, wouldOpBeTriviallyDead);
  }
};

} // namespace
} // namespace distopt
