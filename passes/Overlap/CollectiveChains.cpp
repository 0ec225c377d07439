#include "CollectiveChains.h"

#include "distopt/Exec/Exec.h"
#include "distopt/NN/NN.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

static int64_t largestShardBytes(Value value) {
  const Mesh &mesh = getSharding(value).getMeshAttr().getValue();
  Sizes shard =
      getLayout(value).localShape(mesh, Coordinates(mesh.axes.size(), 0));
  return exec::bytesOf(withShape(value.getType(), shard)).typical();
}

bool ChainedCollective::reduces() const {
  return !subtract(getLayout(call->getOperand(0)).partial,
                   getLayout(call->getResult(0)).partial)
              .empty();
}

bool ChainedCollective::gathers() const {
  return sizeOf(getLayout(call->getResult(0)).shardingAxes()) <
         sizeOf(getLayout(call->getOperand(0)).shardingAxes());
}

int64_t ChainedCollective::bytes() const {
  return std::max(largestShardBytes(call->getOperand(0)),
                  largestShardBytes(call->getResult(0)));
}

int64_t ChainedCollective::fewestElements() const {
  return std::min(largestShardBytes(call->getOperand(0)),
                  largestShardBytes(call->getResult(0))) /
         byteWidth(*dtypeOf(getElementTypeOrSelf(call->getResult(0))));
}

static bool isCheap(Operation *op) {
  // A sum over dims of size 1 is a reshape.
  if (auto sum = dyn_cast_if_present<nn::ReduceOp>(op))
    return product(shapeOf(sum.getInput())) == product(shapeOf(sum));
  return op && op->getNumOperands() == 1 &&
         (isViewOrCast(op) || isa<LocalSliceOp>(op));
}

static CollectiveChain chainFrom(Operation *call) {
  CollectiveChain chain{{{{}, call}}, {}};
  auto &preparations = chain.collectives.front().preparations;
  for (Value value = call->getOperand(0);
       value.hasOneUse() && isCheap(value.getDefiningOp());
       value = preparations.front()->getOperand(0))
    preparations.insert(preparations.begin(), value.getDefiningOp());

  while (chain.result().hasOneUse()) {
    Operation *user = *chain.result().user_begin();
    if (user->hasTrait<IsCollective>())
      chain.collectives.push_back({std::exchange(chain.tail, {}), user});
    else if (isCheap(user) || isa<AccumulateOp>(user))
      chain.tail.push_back(user);
    else
      break;
  }
  return chain;
}

std::vector<CollectiveChain> findCollectiveChains(Block &body) {
  std::vector<CollectiveChain> chains;
  DenseSet<Operation *> taken;
  for (Operation &op : body) {
    if (!op.hasTrait<IsCollective>() || taken.contains(&op))
      continue;
    CollectiveChain chain = chainFrom(&op);
    for (const ChainedCollective &collective : chain.collectives)
      taken.insert(collective.call);
    if (!chain.source().getDefiningOp<StartOp>())
      chains.push_back(std::move(chain));
  }
  return chains;
}

} // namespace distopt
