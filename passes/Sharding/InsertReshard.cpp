// `dist-insert-reshard` puts a `dist.reshard` wherever an operand's layout or
// stage differs from what its user needs, and removes the constraints. For each
// operand, it first accumulates over the micro-batches, then reduces on the
// producer's stage, then sends, and last changes the layout. Users share
// reshards, and a new layout starts from an existing reshard if that is
// cheaper:
//
//   a: [4], partial over x
//   r = dist.reshard a to [{}]       an all-reduce, for sin(r)
//   s = dist.reshard r to [{x}]      a local slice, for cos(s)

#include "AcrossReshapes.h"
#include "ReshardAttribution.h"
#include "distopt/Sharding/Reshard.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Causes.h"
#include "passes/Analysis/Cloner.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_INSERTRESHARD
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Returns whether an op at `user` can reuse a reshard's result. A transfer
/// from another stage serves all chunks of the receiving stage. Any other
/// reshard serves only its own chunk.
bool isAvailable(Value made, PlaceAttr user) {
  PlaceAttr producer = getPlace(made);
  bool isTransfer =
      getLayout(made) == getLayout(made.getDefiningOp()->getOperand(0));
  // The prepass saves nothing for the forward pass.
  if (producer.getPhase() == Phase::Prepass &&
      user.getPhase() != Phase::Prepass)
    return false;
  return producer.getPhase() <= user.getPhase() &&
         (!producer.isRepeated() || isTransfer ||
          producer.getChunk() == user.getChunk()) &&
         (!producer.isRepeated() || user.isRepeated()) &&
         llvm::includes(producer.getStages(), user.getStages());
}

/// Looks through a transfer that a removed constraint has left as an operand. A
/// stage gets a value from the stage that computes it, never by way of a third
/// stage.
Value beforeTransfer(Value value) {
  auto reshard = value.getDefiningOp<ReshardOp>();
  if (!reshard || !getPlace(value).isRepeated() ||
      getLayout(reshard.getInput()) != getLayout(value))
    return value;
  return reshard.getInput();
}

using Attributions = DenseMap<OpOperand *, Location>;

class Resharder {
public:
  Resharder(Operation *scope, const Attributions &attributions)
      : mesh(getMesh(scope)), time(mesh.getValue().timeAxes()),
        attributions(attributions) {
    if (Attribute name = getModuleAttr(scope, kSendOver))
      senders = mesh.getValue().find(cast<StringAttr>(name).getValue());
  }

  void provide(OpOperand &operand) {
    use = &operand;
    Value value = beforeTransfer(operand.get());
    const Layout &needed = getNeededLayout(operand);
    PlaceAttr from = getPlace(value), to = getPlace(operand);

    if (from.isRepeated() && !to.isRepeated() && !time.empty()) {
      from = from.withPhase(to.getPhase());
      value = reshard(value, getLayout(value).without(time), from);
    }
    // A value that is computed before the micro-batches is resharded once. A
    // partial value is reduced before it is sent, so that the receiving stages
    // need not each reduce it.
    bool isSent = !llvm::includes(from.getStages(), to.getStages());
    if (value.getDefiningOp() && !from.isRepeated() && to.isRepeated())
      value = relayout(value, needed.without(time), from);
    else if (isSent)
      value = relayout(value,
                       layoutToSend(getLayout(value), needed,
                                    from.isRepeated() && to.isRepeated()),
                       from);
    if (isSent)
      value = reshard(value, getLayout(value),
                      to.isRepeated() ? to.withPhase(from.getPhase()) : to);
    operand.set(relayout(value, needed, to));
  }

private:
  Layout layoutToSend(const Layout &own, const Layout &needed,
                      bool isRepeated) const {
    const Layout &base = own.partial.empty() ? own : needed;
    if (!senders || !isRepeated || overlaps(base.usedAxes(), *senders))
      return base;
    return overlaps(needed.shardingAxes(), *senders)
               ? needed
               : base.shardedFurtherBy(mesh.getValue(), {*senders});
  }

  /// Returns the value in `layout`, starting from an available reshard of the
  /// value if that moves fewer bytes.
  Value relayout(Value value, const Layout &layout, PlaceAttr place) {
    if (getLayout(value) == layout)
      return value;
    auto trafficFrom = [&](Value source) {
      return reshardTraffic(mesh.getValue(), getLayout(source), layout);
    };
    for (Value other : made.lookup(value))
      if (isAvailable(other, place) &&
          getLayout(other).only(time) == layout.only(time) &&
          trafficFrom(other) < trafficFrom(value))
        return relayout(other, layout, place);
    return reshard(value, layout, place);
  }

  Value reshard(Value value, const Layout &layout, PlaceAttr place) {
    for (Value other : made.lookup(value)) {
      if (getLayout(other) != layout)
        continue;
      // A reshard that a weight gradient asked for first moves to the earlier
      // phase, so that an input gradient can share it.
      if (place.isRepeated() &&
          getPlace(other) == place.withPhase(Phase::WeightGradient))
        setPlace(other.getDefiningOp(), place);
      if (isAvailable(other, place))
        return other;
    }
    InheritingBuilder builder(use->getOwner());
    builder.setLoc(attributions.lookup_or(use, builder.getLoc()));
    builder.setPlace(place);
    return made[value].emplace_back(
        ReshardOp::create(builder, value, ShardingAttr::get(mesh, layout)));
  }

  MeshAttr mesh;
  Axes time;
  const Attributions &attributions;
  /// The axis whose ranks each send only a shard of a replicated value to the
  /// next stage, as in Megatron's scatter-gather optimisation.
  std::optional<Axis> senders;
  OpOperand *use = nullptr;
  /// The reshards of each value so far.
  DenseMap<Value, SmallVector<Value>> made;
};

void insertReshards(Block &body, const Attributions &attributions) {
  Resharder resharder(body.getParentOp(), attributions);
  for (Operation &op : llvm::make_early_inc_range(body)) {
    for (OpOperand &operand : op.getOpOperands())
      if (getNeed(operand))
        resharder.provide(operand);
    if (auto constraint = dyn_cast<ConstraintOp>(op)) {
      constraint.replaceAllUsesWith(Value(constraint.getInput()));
      constraint.erase();
    }
  }
  for (auto reshard : body.getOps<ReshardOp>())
    reshardAcrossReshape(reshard);
  eraseUnused(body, llvm::IsaPred<ReshardOp, ViewOpInterface>);
}

struct InsertReshardPass
    : ModulePass<impl::InsertReshardBase<InsertReshardPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Selected);
    if (failed(function))
      return failure();
    Attributions attributions = attributeReshards(*function);
    for (Block *body : bodiesOf(*function))
      insertReshards(*body, attributions);
    for (Operation *op : opsIn(*function)) {
      if (module->hasAttr(kStrict))
        recordConflicts(op);
      if (isa<ReshardOp>(op))
        for (CauseAttr cause : metadataOn<CauseAttr>(op->getLoc()))
          (cause.getConflict() ? remarkMissed : remarkDone)(op, getArgument())
              << remark::add("from {0} to {1}",
                             Attribute(getSharding(op->getOperand(0))),
                             Attribute(getSharding(op->getResult(0))))
              << remark::reason("{0}", cause.getReason());
    }
    return success();
  }
};

} // namespace
} // namespace distopt
