#include "Strategies.h"
#include "passes/Analysis/Provenance.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

/// Each use gets the weight as it would without ZeRO.
static void gatherForUse(const Model &model, BlockArgument weight,
                         const PlanEntry &entry) {
  Sharding used = Sharding::of(model.storedLayout(weight));
  for (OpOperand *use : usesOf(weight))
    if (auto pin = dyn_cast<ConstraintOp>(use->getOwner());
        !pin || !pin.getPinned())
      model.constrainUses(use, used, entry).setIsolated(true);
}

LogicalResult applyZero(Model &model) {
  const Plan::Zero &zero = model.plan.zero;
  FailureOr<SetVector<BlockArgument>> excluded =
      model.matchWeights(zero.excluded);
  if (failed(excluded))
    return failure();
  if (zero.level == 0)
    return success();
  Axis axis = model.plan.find({"sharding", "dp"}).front();
  PlanEntry entry{concat("dp_config.sharding_level is ", zero.level),
                  {axis},
                  PlanEntry::MovesAnywhere};
  for (BlockArgument weight : model.function.getArguments()) {
    Role role = TensorAttrs(weight).role();
    Layout whole = model.storedLayout(weight),
           cut = whole.shardedFurtherBy(model.mesh.getValue(), axis);
    if ((role != Role::Parameter && role != Role::Frozen) || cut == whole ||
        excluded->contains(weight))
      continue;
    entry.markOn(weight);
    if (role == Role::Parameter)
      model.annotate(weight, kStateSharding, cut);
    if (role == Role::Parameter && zero.level >= 2)
      model.annotate(weight, kGradientSharding, cut);
    if (zero.level == 3) {
      gatherForUse(model, weight, entry);
      model.annotate(weight, kSharding, cut);
    }
  }
  if (zero.level < 3)
    return success();
  // Nothing that is made of whole weights is kept for the backward pass.
  Provenance provenance(model.function);
  for (Operation &op : model.function.front())
    if (op.getNumResults() > 0 && provenance.isWeight(op.getResult(0)))
      alwaysRecompute(&op);
  return success();
}

} // namespace distopt
