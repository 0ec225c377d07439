#include "Routes.h"

#include "distopt/Exec/Exec.h"
#include "distopt/NN/NN.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

static int64_t largestBlockBytes(Value value) {
  const Mesh &mesh = getSharding(value).getMeshAttr().getValue();
  Shape block =
      getLayout(value).localShape(mesh, Coordinates(mesh.axes.size(), 0));
  return exec::bytesOf(cast<RankedTensorType>(value.getType()).clone(block));
}

bool Leg::reduces() const {
  return !subtract(getLayout(call->getOperand(0)).partial,
                   getLayout(call->getResult(0)).partial)
              .empty();
}

bool Leg::gathers() const {
  return sizeOf(getLayout(call->getResult(0)).shardingAxes()) <
         sizeOf(getLayout(call->getOperand(0)).shardingAxes());
}

int64_t Leg::bytes() const {
  return std::max(largestBlockBytes(call->getOperand(0)),
                  largestBlockBytes(call->getResult(0)));
}

static bool isCheap(Operation *op) {
  // A sum over dims of size 1 is a reshape.
  if (auto sum = dyn_cast_if_present<nn::ReduceOp>(op))
    return product(shapeOf(sum.getInput())) == product(shapeOf(sum));
  return op && op->getNumOperands() == 1 &&
         (isViewOrCast(op) || isa<LocalSliceOp>(op));
}

static Route routeFrom(Operation *call) {
  Route route{{{{}, call}}, {}};
  auto &preparations = route.legs.front().preparations;
  for (Value value = call->getOperand(0);
       value.hasOneUse() && isCheap(value.getDefiningOp());
       value = preparations.front()->getOperand(0))
    preparations.insert(preparations.begin(), value.getDefiningOp());

  while (route.result().hasOneUse()) {
    Operation *user = *route.result().user_begin();
    if (user->hasTrait<IsCollective>())
      route.legs.push_back({std::exchange(route.tail, {}), user});
    else if (isCheap(user) || isa<AccumulateOp>(user))
      route.tail.push_back(user);
    else
      break;
  }
  return route;
}

std::vector<Route> findRoutes(Block &body) {
  std::vector<Route> routes;
  DenseSet<Operation *> taken;
  for (Operation &op : body) {
    if (!op.hasTrait<IsCollective>() || taken.contains(&op))
      continue;
    Route route = routeFrom(&op);
    for (const Leg &leg : route.legs)
      taken.insert(leg.call);
    if (!route.source().getDefiningOp<StartOp>())
      routes.push_back(std::move(route));
  }
  return routes;
}

} // namespace distopt
