#include "AcrossReshapes.h"

#include "distopt/NN/Expr.h"
#include "distopt/Sharding/Reshard.h"
#include "passes/Analysis/Causes.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

/// Returns the layout that gives each rank the same elements of the flattened
/// tensor.
static Layout flattened(Layout layout) {
  layout.dims = {DimLayout::join(layout.dims)};
  return layout;
}

void reshardAcrossReshape(ReshardOp after) {
  auto view = after.getInput().getDefiningOp<ViewOpInterface>();
  auto before = view && view.keepsOrder()
                    ? view->getOperand(0).getDefiningOp<ReshardOp>()
                    : ReshardOp();
  if (!before)
    return;
  MeshAttr meshAttr = getMesh(after);
  const Mesh &mesh = meshAttr.getValue();
  // Neither reshard may also change the stages, or resolve the time axis.
  PlaceAttr place = getPlace(view.getOperation()),
            last = getPlace(after.getOperation());
  if (getPlace(before.getOperation()) != place ||
      getPlace(before.getInput()).getStages() != place.getStages() ||
      last.getStages() != place.getStages() ||
      (last.isRepeated() != place.isRepeated() && !mesh.timeAxes().empty()))
    return;
  const Layout &source = getLayout(before.getInput());
  const Layout &target = getLayout(after.getResult());
  Layout from = flattened(source), to = flattened(target);
  if (from.only(mesh.timeAxes()) != to.only(mesh.timeAxes()))
    return;

  int64_t present = reshardTraffic(mesh, getLayout(after.getInput()), target);
  if (view->hasOneUse() && before->hasOneUse())
    present += reshardTraffic(mesh, source, getLayout(before.getResult()));
  if (present == 0 || reshardTraffic(mesh, from, to) >= present)
    return;
  InheritingBuilder builder(after);
  builder.setPlace(place);
  for (CauseAttr cause : metadataOn<CauseAttr>(before.getLoc()))
    builder.setLoc(withMetadata(builder.getLoc(), cause));
  auto reshape = [&](Value value, const Layout &layout) -> Value {
    auto op = nn::ReshapeOp::create(
        builder, withShape(value.getType(), layout.shape()), value);
    setNeeds(op, meshAttr, getLayout(value));
    setLayouts(op, meshAttr, layout);
    return op;
  };
  Value moved = ReshardOp::create(builder, reshape(before.getInput(), from),
                                  ShardingAttr::get(meshAttr, to));
  after.replaceAllUsesWith(reshape(moved, target));
}

} // namespace distopt
