// `dist-show-rules` writes each op's sharding rule into `dist.rule`, so that a
// person can read the rule in the IR.

#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_SHOWRULES
#include "distopt/Passes/Passes.h.inc"

namespace {

struct ShowRulesPass : ModulePass<impl::ShowRulesBase<ShowRulesPass>> {
  LogicalResult run(ModuleOp module) override {

    FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
    if (failed(function))
      return failure();
    for (Operation *op : opsIn(*function)) {
      auto shardable = dyn_cast<ShardableOpInterface>(op);
      if (!shardable)
        continue;
      Rule rule = shardable.getRule();
      bool namesAxes =
          !rule.partialIn.empty() || !rule.partialOut.empty() ||
          llvm::any_of(rule.factors, [](const Rule::SizedFactor &factor) {
            return !factor.axes.empty();
          });
      op->setDiscardableAttr(
          kRule, RuleAttr::get(&getContext(), rule,
                               namesAxes ? getMesh(op) : MeshAttr()));
    }
    return success();
  }
};

} // namespace
} // namespace distopt
