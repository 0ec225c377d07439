#include "distopt/NN/NN.h"

#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/TensorLimits.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_EXPANDFORMULAS
#include "distopt/Passes/Passes.h.inc"

namespace {

SmallVector<Operation *> formulasIn(ModuleOp module) {
  SmallVector<Operation *> formulas;
  module.walk([&](Operation *op) {
    if (op->hasTrait<nn::Formula>())
      formulas.push_back(op);
  });
  return formulas;
}

/// The plan is yet to be applied, so the new ops keep the formula's module for
/// its patterns to match. Constants are shared, and belong to no module.
void expand(Operation *formula) {
  Operation *previous = formula->getPrevNode();
  dist::InheritingBuilder builder(formula);
  builder.inherit(nn::kFullPrecision, formula);
  builder.inherit(nn::kModule, formula);
  Value value = cast<CompositeOpInterface>(formula).decompose(builder);
  if (dist::ShardingAttr sharding = dist::getSharding(formula->getResult(0)))
    value = dist::ConstraintOp::create(builder, value, sharding);
  formula->getResult(0).replaceAllUsesWith(value);
  for (Operation *made = formula->getPrevNode(); made != previous;) {
    auto constant = dyn_cast<nn::ConstantOp>(made);
    made = made->getPrevNode();
    if (constant && constant->use_empty())
      constant.erase();
    else if (constant)
      constant->removeDiscardableAttr(nn::kModule);
  }
  formula->erase();
}

struct ExpandFormulasPass
    : ModulePass<impl::ExpandFormulasBase<ExpandFormulasPass>,
                 DynamicDims::Placeholders> {
  bool hasWork(ModuleOp module) override { return !formulasIn(module).empty(); }

  LogicalResult run(ModuleOp module) override {
    for (Operation *formula : formulasIn(module)) {
      for (Value value :
           llvm::concat<Value>(formula->getOperands(), formula->getResults()))
        if (failed(checkTensor(value)))
          return failure();
      expand(formula);
    }
    return success();
  }
};

} // namespace

} // namespace distopt
