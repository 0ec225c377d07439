#include "Strategies.h"
#include "distopt/Support/Spelling.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

/// A style may have cut dim 0 too, which then is within each rank's experts.
static Layout byExperts(Layout layout, const Axes &axes) {
  Axes all = subtract(axes, layout.usedAxes());
  llvm::append_range(all, layout.dims[0].axes());
  layout.dims[0] = DimLayout({{layout.dims[0].size(), all}});
  return layout;
}

/// The matmuls that use the weights must take them as they are, so it is the
/// tokens that move.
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
    entry.markOn(weight);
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
