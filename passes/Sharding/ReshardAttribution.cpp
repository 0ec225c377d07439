// Explains each reshard by the op and the plan's entry that cause it. For each
// mesh axis, a forward walk gives every sharded value an origin: the entry that
// sharded the argument or the constraint from which the value's sharding comes.
// Where an operand must be resharded, a short look ahead finds the entry that
// wants the new layout. If neither entry implies the traffic, the reshard is
// usually a conflict, which a strict plan refuses.
//
// For example, take `y = fc2(fc1(x))`, where `fc1` is colwise, so that its
// result has the origin `"fc1" is colwise`:
//
// - If `fc2` is rowwise, the all-reduce of `y` has the reason `"fc2" is
//   rowwise, so this result is partial`.
// - If `fc2` is colwise, the all-gather before it has the reason `conflict:
//   "fc1" is colwise, but "fc2" is colwise`.

#include "ReshardAttribution.h"

#include "distopt/NN/NN.h"
#include "distopt/Sharding/Reshard.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Causes.h"
#include "passes/Analysis/OpRules.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

/// How many ops past a reshard the search for its cause looks.
constexpr int kMostLookAhead = 16;

/// Returns whether the op only passes a value on, so that an explanation should
/// not name the op.
bool passesOn(Operation *op) {
  return isViewOrCast(op) || isa<ConstraintOp>(op);
}

/// The plan's entry from which a value has its sharding, or which wants the
/// value to have one.
struct Origin {
  EntryAttr entry;
  /// Whether only views, casts and constraints lie between the entry and the
  /// value.
  bool isDirect = false;

  explicit operator bool() const { return bool(entry); }
  bool implies(PlanEntry::Implies what) const {
    return entry && entry.getImplies() >= what;
  }
  bool impliesMove() const {
    return implies(isDirect ? PlanEntry::MovesHere : PlanEntry::MovesAnywhere);
  }
};

/// Finds the origins of the shardings over one mesh axis.
class OriginTracer {
public:
  OriginTracer(func::FuncOp function, const Mesh &mesh, Axis axis)
      : context(function.getContext()), mesh(mesh), axis(axis) {
    for (BlockArgument argument : function.getArguments())
      if (usageOf(argument).isSharded)
        origins[argument] = {entryOf(argument), true};
    trace(function.front());
  }

  /// Returns the cause of an operand's reshard, or null if nothing moves along
  /// the axis.
  CauseAttr attribute(OpOperand &operand) {
    const Layout &own = getLayout(operand.get()),
                 &needed = getNeededLayout(operand);
    Usage change = changes.get({&own, &needed}, [&] {
      auto shardedPart = [&](const Layout &layout) {
        return layout.withPartial({}).only({axis});
      };
      return Usage{
          overlaps(own.shardingAxes(), axis) &&
              reshardTraffic(mesh, shardedPart(own), shardedPart(needed)) > 0,
          overlaps(subtract(own.partial, needed.partial), axis)};
    });
    if (change.isPartial)
      return attributeReduction(operand);
    return change.isSharded ? attributeMove(operand) : CauseAttr();
  }

  CauseAttr attributeFetch(Operation *op) {
    auto isShifted = [&](const Rule::TensorMap &tensor, const Layout &layout) {
      return llvm::any_of(llvm::zip(tensor, layout.dims), [&](auto dim) {
        return overlaps(std::get<1>(dim).axes(), axis) &&
               llvm::any_of(std::get<0>(dim), [&](int factor) {
                 return ruleOf(op).factors[factor].isMapped();
               });
      });
    };
    if (!isShifted(ruleOf(op).results[0], getLayout(op->getResult(0))) &&
        !isShifted(ruleOf(op).operands[0],
                   getNeededLayout(op->getOpOperand(0))))
      return {};
    Origin origin = inherited(op);
    bool isImplied = !origin || origin.implies(PlanEntry::Fetches);
    return causeAt(op,
                   concat(isImplied ? "" : "conflict: ", textOf(origin),
                          isImplied ? ", and" : ", but",
                          " this op shifts a sharded dim"),
                   !isImplied);
  }

private:
  struct Usage {
    bool isSharded = false, isPartial = false;
  };

  Usage usageOf(ShardingAttr sharding, Value value) {
    if (!sharding)
      return {};
    auto [known, isNew] = usages.try_emplace(sharding);
    if (isNew) {
      const Layout &layout = layoutOf(sharding, value.getType());
      known->second = {overlaps(layout.shardingAxes(), axis),
                       overlaps(layout.partial, axis)};
    }
    return known->second;
  }
  Usage usageOf(Value value) { return usageOf(getSharding(value), value); }
  Usage needOf(OpOperand &operand) {
    return usageOf(getNeed(operand), operand.get());
  }

  /// Returns the entry that shards an argument or a constraint. If the plan has
  /// left no mark, the program's own annotation is the entry.
  EntryAttr entryOf(Value value) const {
    SmallVector<EntryAttr> marks = metadataOn<EntryAttr>(value.getLoc());
    for (EntryAttr mark : marks)
      if (mark.getAxis() == axis.index)
        return mark;
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      std::string name = TensorAttrs(argument).name();
      return EntryAttr::get(
          context, axis.index,
          concat(name.empty() ? concat("argument ", argument.getArgNumber())
                              : inQuotes(name),
                 " is sharded over ", mesh.nameOf(axis)),
          PlanEntry::Fetches);
    }
    if (!marks.empty() || value.getDefiningOp<ConstraintOp>().getIsolated())
      return {};
    return EntryAttr::get(context, axis.index,
                          "the program has a sharding constraint",
                          PlanEntry::MovesHere);
  }

  /// Returns the origin that an op inherits from the operands that stay
  /// sharded. A direct origin, such as a weight's, is preferred.
  Origin inherited(Operation *op, OpOperand *except = nullptr) {
    Origin best;
    for (OpOperand &operand : op->getOpOperands())
      if (Origin own = origins.lookup(operand.get());
          own && &operand != except && needOf(operand).isSharded &&
          (!best || own.isDirect > best.isDirect))
        best = own;
    best.isDirect &= passesOn(op);
    return best;
  }

  void trace(Block &body) {
    for (Operation &op : body) {
      if (auto control = dyn_cast<ControlOpInterface>(op)) {
        trace(control);
        continue;
      }
      for (Value result : op.getResults()) {
        if (!usageOf(result).isSharded)
          continue;
        Origin origin{isa<ConstraintOp>(op) ? entryOf(result) : EntryAttr(),
                      true};
        if (!origin)
          origin = inherited(&op);
        origins[result] = origin;
      }
    }
  }

  void trace(ControlOpInterface op) {
    auto passOn = [&] {
      for (const TiedValues &tie : tiedValuesOf(op))
        for (OpOperand *source : tie.sources)
          if (Origin origin = origins.lookup(source->get()))
            for (Value target : tie.targets)
              origins[target] = origin;
    };
    passOn();
    for (Region &region : op->getRegions())
      trace(region.front());
    passOn();
  }

  /// Returns the entry because of which a use, or a use soon after it, needs
  /// its layout.
  Origin wanted(OpOperand *use) {
    bool isDirect = true;
    for (int distance = 0; distance < kMostLookAhead; ++distance) {
      Operation *user = use->getOwner();
      if (isa<ConstraintOp>(user))
        if (EntryAttr entry = entryOf(user->getResult(0)))
          return {entry, isDirect};
      if (Origin other = inherited(user, use))
        return other;
      if (user->getNumResults() != 1 || user->use_empty() ||
          !(passesOn(user) || needOf(*use).isSharded))
        break;
      isDirect &= passesOn(user);
      use = &*user->use_begin();
    }
    return {};
  }

  /// Returns whether the value could have stayed sharded up to an op whose
  /// result would then be partial.
  bool couldBeSummed(OpOperand &use, const Layout &layout,
                     int opsLeft = kMostLookAhead) const {
    Operation *user = use.getOwner();
    if (opsLeft == 0 || user->getNumResults() != 1)
      return false;
    const Rule &rule = ruleOf(user);
    Assignment assignment = rule.unsharded();
    for (Rule::Kind kind : {Rule::Kind::Reduced, Rule::Kind::Parallel})
      rule.tryShard(assignment, rule.operands[use.getOperandNumber()], layout,
                    kind);
    Layout result = rule.resultLayout(0, assignment);
    if (!overlaps(result.shardingAxes(), axis))
      return overlaps(result.partial, axis);
    return !user->use_empty() &&
           couldBeSummed(*user->use_begin(), result, opsLeft - 1);
  }

  std::string textOf(Origin origin) const {
    return origin ? origin.entry.getText().str()
                  : "the work is sharded over " + mesh.nameOf(axis);
  }

  CauseAttr causeAt(Operation *op, const std::string &reason,
                    bool isConflict = false) const {
    return CauseAttr::get(context, axis.index, op->getName().getStringRef(),
                          withoutMetadata(op->getLoc()), reason, isConflict);
  }

  /// Returns the op that first made a value partial, or null if the value is
  /// partial from an argument.
  Operation *producerOfPartial(Value value) {
    for (Operation *op; (op = value.getDefiningOp());) {
      auto *partial =
          llvm::find_if(op->getOpOperands(), [&](OpOperand &operand) {
            return needOf(operand).isPartial &&
                   usageOf(operand.get()).isPartial;
          });
      if (partial == op->getOpOperands().end())
        return op;
      value = partial->get();
    }
    return nullptr;
  }

  CauseAttr attributeReduction(OpOperand &operand) {
    Operation *producer = producerOfPartial(operand.get());
    Origin origin = producer ? inherited(producer) : Origin();
    std::string reason = textOf(origin) + ", so this result is partial";
    if (Origin target = needOf(operand).isSharded ? wanted(&operand) : Origin();
        target.impliesMove() && target.entry != origin.entry)
      reason += ", and " + textOf(target);
    return causeAt(producer ? producer : operand.getOwner(), reason);
  }

  CauseAttr attributeMove(OpOperand &operand) {
    Origin origin = origins.lookup(operand.get()), target = wanted(&operand);
    Operation *user = operand.getOwner();
    while (passesOn(user) && !user->use_empty())
      user = *user->user_begin();
    bool isResult = isa<func::ReturnOp>(user);
    if (Operation *producer = operand.get().getDefiningOp();
        isResult && producer)
      user = producer;

    if (origin.impliesMove() || target.impliesMove())
      return causeAt(user, textOf(target.impliesMove() ? target : origin));
    if (isResult)
      return causeAt(user, textOf(origin) +
                               ", and the step's result is laid out otherwise");
    std::string other = "this op needs that dim unsharded";
    if (target && target.entry != origin.entry)
      other = textOf(target);
    else if (couldBeSummed(operand, getLayout(operand.get()).withPartial({})))
      return causeAt(user, textOf(origin) +
                               ", and this moves less than a reduction would");
    else if (needOf(operand).isSharded)
      other = "this op is sharded in another way";
    else if (getPlace(operand).getPhase() == Phase::After)
      other = "the update takes this unsharded";
    return causeAt(user, concat("conflict: ", textOf(origin), ", but ", other),
                   /*isConflict=*/true);
  }

  MLIRContext *context;
  const Mesh &mesh;
  Axis axis;
  DenseMap<Value, Origin> origins;
  DenseMap<Attribute, Usage> usages;
  /// For each pair of layouts, whether shards move and whether partial values
  /// are reduced.
  Memo<Usage> changes;
};

CauseAttr attributeTransfer(OpOperand &operand, const Mesh &mesh) {
  std::optional<Axis> stages = mesh.find(AxisKind::Stages);
  if (!stages || llvm::includes(getPlace(operand.get()).getStages(),
                                getPlace(operand).getStages()))
    return {};
  Operation *producer = operand.get().getDefiningOp();
  while (producer && passesOn(producer) &&
         producer->getOperand(0).getDefiningOp())
    producer = producer->getOperand(0).getDefiningOp();
  Operation *op = producer ? producer : operand.getOwner();
  return CauseAttr::get(op->getContext(), stages->index,
                        op->getName().getStringRef(),
                        withoutMetadata(op->getLoc()),
                        concat("mesh.", mesh.nameOf(*stages),
                               " puts a user of this on another stage"),
                        false);
}

bool fetches(Operation *op) {
  if (op->getNumResults() != 1 || op->getNumOperands() == 0 ||
      !isa<ShardableOpInterface>(op) || ruleOf(op).maps.empty())
    return false;
  std::vector<Layout> needs;
  for (OpOperand &operand : op->getOpOperands())
    needs.push_back(getNeededLayout(operand));
  return ruleOf(op).fetches(needs, layoutsOf(op->getResults()));
}

} // namespace

DenseMap<OpOperand *, Location> attributeReshards(func::FuncOp function) {
  const Mesh &mesh = getMesh(function).getValue();
  std::vector<OriginTracer> tracers;
  for (auto [index, axis] : llvm::enumerate(mesh.axes))
    if (axis.kind == AxisKind::Space && axis.size > 1)
      tracers.emplace_back(function, mesh, mesh.axis(index));

  DenseMap<OpOperand *, Location> locations;
  for (Operation *op : opsIn(function)) {
    for (OpOperand &operand : op->getOpOperands()) {
      ShardingAttr need = getNeed(operand);
      if (!need)
        continue;
      auto note = [&](CauseAttr cause) {
        if (!cause)
          return;
        Location &location =
            locations.try_emplace(&operand, withoutMetadata(op->getLoc()))
                .first->second;
        location = withMetadata(location, cause);
      };
      note(attributeTransfer(operand, mesh));
      if (need != getSharding(operand.get()))
        for (OriginTracer &tracer : tracers)
          note(tracer.attribute(operand));
    }
    if (!tracers.empty() && fetches(op))
      for (OriginTracer &tracer : tracers)
        if (CauseAttr cause = tracer.attributeFetch(op))
          op->setLoc(withMetadata(op->getLoc(), cause));
  }
  return locations;
}

} // namespace distopt
