#include "AcrossReshapes.h"

#include "distopt/NN/Expr.h"
#include "distopt/Sharding/Verification.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

/// The same blocks of the flattened tensor, if a reshape gives them.
static std::optional<Layout> flattened(const Mesh &mesh, const Layout &layout) {
  Layout flat = layout;
  flat.dims = {DimLayout::join(layout.dims)};
  if (whyInvalid(mesh, Rule::reshape(layout.shape(), flat.shape()), {layout},
                 {flat}) ||
      whyInvalid(mesh, Rule::reshape(flat.shape(), layout.shape()), {flat},
                 {layout}))
    return std::nullopt;
  return flat;
}

void reshardAcrossReshape(ReshardOp after) {
  auto view = after.getInput().getDefiningOp<ViewOpInterface>();
  auto before = view && view.keepsOrder()
                    ? view->getOperand(0).getDefiningOp<ReshardOp>()
                    : ReshardOp();
  PlaceAttr place = getPlace(after.getOperation());
  if (!before || getPlace(before.getOperation()) != place ||
      getPlace(view.getOperation()) != place ||
      getPlace(before.getInput()).getStages() != place.getStages())
    return;
  MeshAttr meshAttr = getMesh(after);
  const Mesh &mesh = meshAttr.getValue();
  Layout source = getLayout(before.getInput());
  Layout target = getLayout(after.getResult());
  std::optional<Layout> from = flattened(mesh, source),
                        to = flattened(mesh, target);
  if (!from || !to || from->only(mesh.timeAxes()) != to->only(mesh.timeAxes()))
    return;

  int64_t present = reshardTraffic(mesh, getLayout(after.getInput()), target);
  if (view->hasOneUse() && before->hasOneUse())
    present += reshardTraffic(mesh, source, getLayout(before.getResult()));
  if (present == 0 || reshardTraffic(mesh, *from, *to) >= present)
    return;
  InheritingBuilder builder(after);
  auto reshape = [&](Value value, const Layout &layout) -> Value {
    auto op = nn::ReshapeOp::create(
        builder, cast<ShapedType>(value.getType()).clone(layout.shape()), value);
    setNeeds(op, meshAttr, getLayout(value));
    setLayouts(op, meshAttr, layout);
    return op;
  };
  Value moved = ReshardOp::create(builder, reshape(before.getInput(), *from),
                                  ShardingAttr::get(meshAttr, *to));
  after.replaceAllUsesWith(reshape(moved, target));
}

} // namespace distopt
