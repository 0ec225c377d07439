#include "ReshardAttribution.h"

#include "distopt/NN/NN.h"
#include "distopt/Sharding/Reshard.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Causes.h"
#include "passes/Analysis/Provenance.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

/// How many ops ahead of a move its cause is looked for.
constexpr int kMostSteps = 16;

/// Whether the op only passes a value on, so that no user would point to it.
bool isLight(Operation *op) {
  return isViewOrCast(op) || isa<ConstraintOp>(op);
}

/// The entry from which a value has a cut, or for which it is to have one.
struct Origin {
  EntryAttr entry;
  /// Whether only light ops lie between the two.
  bool isDirect = false;

  explicit operator bool() const { return bool(entry); }
  bool implies(PlanEntry::Implies what) const {
    return entry && entry.getImplies() >= what;
  }
  bool impliesMove() const {
    return implies(isDirect ? PlanEntry::MovesHere : PlanEntry::MovesAnywhere);
  }
};

/// The origins of the cuts over one mesh axis.
class Tracer {
public:
  Tracer(func::FuncOp function, const Mesh &mesh, Axis axis)
      : context(function.getContext()), mesh(mesh), axis(axis) {
    for (BlockArgument argument : function.getArguments())
      if (usageOf(argument).cuts)
        origins[argument] = {entryOf(argument), true};
    trace(function.front());
  }

  /// Null if nothing moves along the axis.
  CauseAttr blame(OpOperand &operand) {
    const Layout &own = getLayout(operand.get()),
                 &needed = getNeededLayout(operand);
    Usage change = changes.get({&own, &needed}, [&] {
      auto cuts = [&](const Layout &layout) {
        return layout.withPartial({}).only({axis});
      };
      return Usage{overlaps(own.shardingAxes(), axis) &&
                       reshardTraffic(mesh, cuts(own), cuts(needed)) > 0,
                   overlaps(subtract(own.partial, needed.partial), axis)};
    });
    if (change.isPartial)
      return blameReduction(operand);
    return change.cuts ? blameMove(operand) : CauseAttr();
  }

  CauseAttr blameFetch(Operation *op) {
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
                          " this op shifts a cut dim"),
                   !isImplied);
  }

private:
  struct Usage {
    bool cuts = false, isPartial = false;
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

  /// Of an argument or a constraint. One with no marks is the program's own.
  EntryAttr entryOf(Value value) const {
    SmallVector<EntryAttr> marks = marksOn<EntryAttr>(value.getLoc());
    for (EntryAttr mark : marks)
      if (mark.getAxis() == axis.index)
        return mark;
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      std::string name = TensorAttrs(argument).name();
      return EntryAttr::get(
          context, axis.index,
          concat(name.empty() ? concat("argument ", argument.getArgNumber())
                              : inQuotes(name),
                 " is cut over ", mesh.nameOf(axis)),
          PlanEntry::Fetches);
    }
    if (!marks.empty() || value.getDefiningOp<ConstraintOp>().getIsolated())
      return {};
    return EntryAttr::get(context, axis.index,
                          "the program has a sharding constraint",
                          PlanEntry::MovesHere);
  }

  /// From the operands that keep their cut. A weight's is the most telling.
  Origin inherited(Operation *op, OpOperand *except = nullptr) {
    Origin best;
    for (OpOperand &operand : op->getOpOperands())
      if (Origin own = origins.lookup(operand.get());
          own && &operand != except && needOf(operand).cuts &&
          (!best || own.isDirect > best.isDirect))
        best = own;
    best.isDirect &= isLight(op);
    return best;
  }

  void trace(Block &body) {
    for (Operation &op : body) {
      if (auto control = dyn_cast<ControlOpInterface>(op)) {
        trace(control);
        continue;
      }
      for (Value result : op.getResults()) {
        if (!usageOf(result).cuts)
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
      for (const Tie &tie : tiesOf(op))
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

  /// The entry for which a use, or one soon after it, wants what it does.
  Origin wanted(OpOperand *use) {
    bool isDirect = true;
    for (int step = 0; step < kMostSteps; ++step) {
      Operation *user = use->getOwner();
      if (isa<ConstraintOp>(user))
        if (EntryAttr entry = entryOf(user->getResult(0)))
          return {entry, isDirect};
      if (Origin other = inherited(user, use))
        return other;
      if (user->getNumResults() != 1 || user->use_empty() ||
          !(isLight(user) || needOf(*use).cuts))
        break;
      isDirect &= isLight(user);
      use = &*user->use_begin();
    }
    return {};
  }

  /// Whether the cut could have stayed, up to an op that would then give
  /// pieces.
  bool couldBeSummed(OpOperand &use, const Layout &layout,
                     int stepsLeft = kMostSteps) const {
    Operation *user = use.getOwner();
    if (stepsLeft == 0 || user->getNumResults() != 1)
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
           couldBeSummed(*user->use_begin(), result, stepsLeft - 1);
  }

  std::string textOf(Origin origin) const {
    return origin ? origin.entry.getText().str()
                  : "the work is split over " + mesh.nameOf(axis);
  }

  CauseAttr causeAt(Operation *op, const std::string &reason,
                    bool isConflict = false) const {
    return CauseAttr::get(context, axis.index, op->getName().getStringRef(),
                          withoutMarks(op->getLoc()), reason, isConflict);
  }

  /// The op that has made the pieces of a partial value, if any has.
  Operation *makerOf(Value value) {
    for (Operation *op; (op = value.getDefiningOp());) {
      auto *pieces =
          llvm::find_if(op->getOpOperands(), [&](OpOperand &operand) {
            return needOf(operand).isPartial &&
                   usageOf(operand.get()).isPartial;
          });
      if (pieces == op->getOpOperands().end())
        return op;
      value = pieces->get();
    }
    return nullptr;
  }

  CauseAttr blameReduction(OpOperand &operand) {
    Operation *maker = makerOf(operand.get());
    Origin origin = maker ? inherited(maker) : Origin();
    std::string reason = textOf(origin) + ", so this result is in pieces";
    if (Origin target = needOf(operand).cuts ? wanted(&operand) : Origin();
        target.impliesMove() && target.entry != origin.entry)
      reason += ", and " + textOf(target);
    return causeAt(maker ? maker : operand.getOwner(), reason);
  }

  CauseAttr blameMove(OpOperand &operand) {
    Origin origin = origins.lookup(operand.get()), target = wanted(&operand);
    Operation *user = operand.getOwner();
    while (isLight(user) && !user->use_empty())
      user = *user->user_begin();
    bool isResult = isa<func::ReturnOp>(user);
    if (Operation *maker = operand.get().getDefiningOp(); isResult && maker)
      user = maker;

    if (origin.impliesMove() || target.impliesMove())
      return causeAt(user, textOf(target.impliesMove() ? target : origin));
    if (isResult)
      return causeAt(user, textOf(origin) +
                               ", and the step's result is laid out otherwise");
    std::string other = "this op needs that dim whole";
    if (target && target.entry != origin.entry)
      other = textOf(target);
    else if (couldBeSummed(operand, getLayout(operand.get()).withPartial({})))
      return causeAt(user, textOf(origin) +
                               ", and this moves less than a reduction would");
    else if (needOf(operand).cuts)
      other = "this op is cut in another way";
    else if (getPlace(operand).getPhase() == Phase::After)
      other = "the update takes this whole";
    return causeAt(user, concat("conflict: ", textOf(origin), ", but ", other),
                   /*isConflict=*/true);
  }

  MLIRContext *context;
  const Mesh &mesh;
  Axis axis;
  DenseMap<Value, Origin> origins;
  DenseMap<Attribute, Usage> usages;
  /// Between two layouts: whether cuts move, and whether pieces are reduced.
  Memo<Usage> changes;
};

CauseAttr blameTransfer(OpOperand &operand, const Mesh &mesh) {
  std::optional<Axis> stages = mesh.find(AxisKind::Stages);
  if (!stages || llvm::includes(getPlace(operand.get()).getStages(),
                                getPlace(operand).getStages()))
    return {};
  Operation *maker = operand.get().getDefiningOp();
  while (maker && isLight(maker) && maker->getOperand(0).getDefiningOp())
    maker = maker->getOperand(0).getDefiningOp();
  Operation *op = maker ? maker : operand.getOwner();
  return CauseAttr::get(op->getContext(), stages->index,
                        op->getName().getStringRef(),
                        withoutMarks(op->getLoc()),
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

DenseMap<OpOperand *, Location> blameMoves(func::FuncOp function) {
  const Mesh &mesh = getMesh(function).getValue();
  std::vector<Tracer> tracers;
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
            locations.try_emplace(&operand, withoutMarks(op->getLoc()))
                .first->second;
        location = withMark(location, cause);
      };
      note(blameTransfer(operand, mesh));
      if (need != getSharding(operand.get()))
        for (Tracer &tracer : tracers)
          note(tracer.blame(operand));
    }
    if (!tracers.empty() && fetches(op))
      for (Tracer &tracer : tracers)
        if (CauseAttr cause = tracer.blameFetch(op))
          op->setLoc(withMark(op->getLoc(), cause));
  }
  return locations;
}

} // namespace distopt
