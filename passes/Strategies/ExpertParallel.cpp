// Expert parallelism: dim 0 of each expert weight counts the experts, and is
// sharded over `ep`. The weight's uses are pinned to that sharding, so the
// weights stay in place and the tokens move. Token dispatch and combine are not
// written here: they are the all-to-alls that resharding finds.
//
//   w:        [experts{ep}, in, out], pinned
//   tokens:   [experts, rows{ep}, capacity, in]
//   dispatch: [experts{ep}, rows, capacity, in]     all-to-all
//   matmul:   [experts{ep}, rows, capacity, out]
//   combine:  [experts, rows{ep}, capacity, out]    all-to-all

#include "Strategies.h"
#include "distopt/Support/Spelling.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

/// Shards dim 0 over `axes`. If a style shards dim 0 too, the style's axes
/// divide the experts that each rank of `axes` holds.
static Layout byExperts(Layout layout, const Axes &axes) {
  Axes all = subtract(axes, layout.usedAxes());
  llvm::append_range(all, layout.dims[0].axes());
  layout.dims[0] = DimLayout({{layout.dims[0].size(), all}});
  return layout;
}

LogicalResult shardExperts(Model &model) {
  Axes axes = model.plan.find({"ep"});
  PlanEntry entry{"ep_config.experts keeps each expert on its ranks", axes,
                  PlanEntry::MovesAnywhere};
  FailureOr<SetVector<BlockArgument>> weights =
      model.matchWeights(model.plan.experts);
  if (failed(weights))
    return failure();
  for (BlockArgument weight : *weights) {
    Shape shape = shapeOf(weight);
    if (shape.empty())
      return model.error("ep_config.experts takes dim 0 of ",
                         inQuotes(TensorAttrs(weight).name()),
                         " to count experts, but it has no dims");
    entry.attachTo(weight);
    model.annotate(weight, kSharding,
                   byExperts(model.storedLayout(weight), axes));
    for (OpOperand *use : usesOf(weight)) {
      auto pin = dyn_cast<ConstraintOp>(use->getOwner());
      if (!pin || !pin.getPinned()) {
        pin = model.constrainUses(use, Sharding::of(Layout::replicated(shape)),
                                  entry);
        pin.setPinned(true);
      }
      setLayouts(pin, model.mesh, byExperts(getLayout(pin), axes));
    }
  }
  return success();
}

} // namespace distopt
