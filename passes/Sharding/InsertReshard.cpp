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

/// Whether an op at `user` can use a reshard as it is. What arrives from
/// another stage serves all chunks there; all else, only its own.
bool isAtHand(Value made, PlaceAttr user) {
  PlaceAttr maker = getPlace(made);
  bool isTransfer =
      getLayout(made) == getLayout(made.getDefiningOp()->getOperand(0));
  return maker.getPhase() <= user.getPhase() &&
         (!maker.isRepeated() || isTransfer ||
          maker.getChunk() == user.getChunk()) &&
         (!maker.isRepeated() || user.isRepeated()) &&
         llvm::includes(maker.getStages(), user.getStages());
}

/// A constraint that is gone may have left a transfer as an operand. Stages get
/// a value from the one that makes it, and never by way of a third.
Value beforeTransfer(Value value) {
  auto reshard = value.getDefiningOp<ReshardOp>();
  if (!reshard || !getPlace(value).isRepeated() ||
      getLayout(reshard.getInput()) != getLayout(value))
    return value;
  return reshard.getInput();
}

using Blames = DenseMap<OpOperand *, Location>;

class Resharder {
public:
  Resharder(Operation *scope, const Blames &blames)
      : mesh(getMesh(scope)), time(mesh.getValue().timeAxes()), blames(blames) {
    if (Attribute name = getModuleAttr(scope, kSendOver))
      senders = mesh.getValue().find(cast<StringAttr>(name).getValue());
  }

  void provide(OpOperand &operand) {
    use = &operand;
    Value value = beforeTransfer(operand.get());
    const Layout &needed = getNeededLayout(operand);
    PlaceAttr from = getPlace(value), to = getPlace(operand);

    if (from.isRepeated() && !to.isRepeated() && !time.empty()) {
      from = from.withPhase(Phase::After);
      value = reshard(value, getLayout(value).without(time), from);
    }
    // What is made before the micro-batches moves once. What is partial is
    // reduced before it is sent, so that other stages need not do that again.
    bool isSent = !llvm::includes(from.getStages(), to.getStages());
    if (value.getDefiningOp() && from.getPhase() == Phase::Before &&
        to.isRepeated())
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
    const Layout &whole = own.partial.empty() ? own : needed;
    if (!senders || !isRepeated || overlaps(whole.usedAxes(), *senders))
      return whole;
    return overlaps(needed.shardingAxes(), *senders)
               ? needed
               : whole.shardedFurtherBy(mesh.getValue(), *senders);
  }

  /// Starts from the cheapest form of the value that is already at hand.
  Value relayout(Value value, const Layout &layout, PlaceAttr place) {
    if (getLayout(value) == layout)
      return value;
    auto trafficFrom = [&](Value source) {
      return reshardTraffic(mesh.getValue(), getLayout(source), layout);
    };
    for (Value other : made.lookup(value))
      if (isAtHand(other, place) &&
          getLayout(other).only(time) == layout.only(time) &&
          trafficFrom(other) < trafficFrom(value))
        return relayout(other, layout, place);
    return reshard(value, layout, place);
  }

  Value reshard(Value value, const Layout &layout, PlaceAttr place) {
    for (Value other : made.lookup(value)) {
      if (getLayout(other) != layout)
        continue;
      // What a weight gradient asked for first may serve an input gradient too.
      if (place.isRepeated() &&
          getPlace(other) == place.withPhase(Phase::WeightGradient))
        setPlace(other.getDefiningOp(), place);
      if (isAtHand(other, place))
        return other;
    }
    InheritingBuilder builder(use->getOwner());
    builder.setLoc(blames.lookup_or(use, builder.getLoc()));
    builder.setPlace(place);
    return made[value].emplace_back(
        ReshardOp::create(builder, value, ShardingAttr::get(mesh, layout)));
  }

  MeshAttr mesh;
  Axes time;
  const Blames &blames;
  /// The axis over which replicas share the sending of a value out.
  std::optional<Axis> senders;
  OpOperand *use = nullptr;
  /// The reshards of each value so far.
  DenseMap<Value, SmallVector<Value>> made;
};

void insertReshards(Block &body, const Blames &blames) {
  Resharder resharder(body.getParentOp(), blames);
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
    : ModulePass<impl::InsertReshardBase<InsertReshardPass>,
                 Sizes::Placeholders> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Selected);
    if (failed(function))
      return failure();
    Blames blames = blameMoves(*function);
    for (Block *body : bodiesOf(*function))
      insertReshards(*body, blames);
    for (Operation *op : opsIn(*function)) {
      if (module->hasAttr(kStrict))
        recordConflicts(op);
      if (isa<ReshardOp>(op))
        for (CauseAttr cause : marksOn<CauseAttr>(op->getLoc()))
          (cause.getConflict() ? remarkMissed : remarkDone)(op, getArgument())
              << remark::reason("{0}", cause.getReason());
    }
    return success();
  }
};

} // namespace
} // namespace distopt
