#include "distopt/Sharding/Selection.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/Provenance.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_SELECTIMPL
#include "distopt/Passes/Passes.h.inc"

namespace {

bool isSum(const Rule &rule) {
  return rule.linearity == Rule::Linearity::Together &&
         rule.operands.size() == 2 && rule.maps.empty();
}

bool feedsSum(Operation *op) {
  return op->hasOneUse() && isSum(ruleOf(*op->user_begin()));
}

/// An implementation, and the attributes that say it.
struct Decision : Implementation {
  ArrayAttr shardings, needs;
  DictionaryAttr labels;
  /// Whether the op is cut over time.
  bool isPerRow = false;
};

class Selector {
public:
  explicit Selector(func::FuncOp function)
      : function(function), mesh(getMesh(function)),
        time(mesh.getValue().timeAxes()), provenance(function) {}

  LogicalResult run(Block &body) {
    for (Operation &op : body.without_terminator()) {
      auto control = dyn_cast<ControlOpInterface>(op);
      if (failed(control ? select(control) : select(&op)))
        return failure();
    }
    return success();
  }

private:
  bool mayStayPartial(Value operand, Operation *op, const Rule &rule) const {
    // Outside the micro-batches, putting a reduction off only splits kernels,
    // unless it merges two of them.
    bool mayPutOff = getPlace(op).isRepeated() ||
                     rule.linearity == Rule::Linearity::Together;
    bool scales = rule.linearity == Rule::Linearity::Separately ||
                  (rule.linearity == Rule::Linearity::FirstOnly &&
                   op->hasTrait<OpTrait::SameOperandsAndResultType>() &&
                   op->getNumOperands() > 1);
    return mayPutOff && operand.hasOneUse() &&
           !(scales && lookedUp.contains(operand));
  }

  static bool isPinned(Value operand) {
    auto source = operand.getDefiningOp<ConstraintOp>();
    return source && source.getPinned();
  }

  const Decision &implement(Operation *op, const Rule &rule) {
    bool isRepeated = getPlace(op).isRepeated();
    bool isTerm = isSum(rule) && feedsSum(op);
    MemoKey key(&rule, isRepeated, isTerm, isa<ConstraintOp>(op));
    for (Value operand : op->getOperands()) {
      key.add(&getLayout(operand));
      key.add(isPinned(operand));
      key.add(mayStayPartial(operand, op, rule));
    }
    for (Value result : op->getResults())
      key.add(&getLayout(result));

    return decisions.get(key, [&] {
      std::vector<IncomingOperand> arrivals;
      for (Value operand : op->getOperands())
        arrivals.push_back(
            {getLayout(operand).without(isRepeated ? Axes() : time),
             isPinned(operand), mayStayPartial(operand, op, rule)});
      std::vector<Layout> results = layoutsOf(op->getResults());
      Implementation chosen = selectImplementation(mesh.getValue(), rule,
                                                   arrivals, results, isTerm);
      if (isa<ConstraintOp>(op) && !results[0].partial.empty())
        chosen.operands = chosen.results = results;
      return decisionFor(chosen, rule);
    });
  }

  Decision decisionFor(const Implementation &chosen, const Rule &rule) const {
    MLIRContext *context = mesh.getContext();
    NamedAttrList labels;
    for (auto [factor, cut] : llvm::enumerate(chosen.assignment))
      for (const Axis &axis : cut.axes())
        labels.set(mesh.getValue().nameOf(axis),
                   StringAttr::get(context, labelOf(rule, factor)));
    return {chosen, shardingsOf(mesh, chosen.results),
            shardingsOf(mesh, chosen.operands), labels.getDictionary(context),
            overlaps(axesOf(chosen.assignment), time)};
  }

  /// Whether one micro-batch of `operand` is too little to make `needed` of.
  bool needsWholeBatch(Value operand, const Layout &needed) const {
    if (getPlace(operand).getPhase() == Phase::After)
      return true;
    if (time.empty())
      return false;
    Layout have = getLayout(operand).only(time);
    return !have.usedAxes().empty() && have != needed.only(time);
  }

  void dropTime(Operation *op) const {
    std::vector<Layout> results, needs;
    for (Value result : op->getResults())
      results.push_back(getLayout(result).without(time));
    for (OpOperand &operand : op->getOpOperands())
      needs.push_back(getNeededLayout(operand).without(time));
    if (!results.empty())
      setLayouts(op, mesh, results);
    setNeeds(op, mesh, needs);
    if (auto labels = op->getAttrOfType<DictionaryAttr>(kImpl)) {
      NamedAttrList spatial(labels);
      for (const Axis &axis : time)
        spatial.erase(mesh.getValue().nameOf(axis));
      setLabels(op, spatial.getDictionary(op->getContext()));
    }
  }

  /// Moves a value, and all that it is made from, before the micro-batches.
  void hoist(Value value) const {
    SmallVector<Value> pending{value};
    while (!pending.empty()) {
      Operation *op = pending.pop_back_val().getDefiningOp();
      if (!op || getPlace(op).getPhase() == Phase::Before)
        continue;
      setPlace(op, getPlace(op).withPhase(Phase::Before));
      dropTime(op);
      for (Operation *inner : opsIn(op))
        dropTime(inner);
      llvm::append_range(pending, op->getOperands());
    }
  }

  /// If the op needs more of `operand` than one micro-batch, moves that before
  /// them, or the op after them. `isPerRow` says that the op is cut over time.
  LogicalResult provideWholeBatch(Operation *op, Value operand,
                                  const Layout &needed, bool isPerRow) {
    if (!getPlace(op).isRepeated() || !needsWholeBatch(operand, needed))
      return success();
    Operation *source = operand.getDefiningOp();
    if (op->getParentOp() != function)
      return refuse(op, source ? source : op->getParentOp());
    if (provenance.isCheap(operand)) {
      hoist(operand);
      return success();
    }
    Operation *cause = postponedBy.lookup_or(source, source);
    if (isPerRow || overlaps(getLayout(operand).shardingAxes(), time))
      return refuse(op, cause);
    postponedBy[op] = cause;
    setPlace(op, getPlace(op).withPhase(Phase::After));
    return success();
  }

  /// An op that works element by element makes pieces only by looking them up.
  void noteLookUps(Operation *op, const Implementation &chosen) {
    if (chosen.results.size() != 1 || chosen.results[0].partial.empty())
      return;
    bool arrivesWhole = true, arrivesLookedUp = false;
    for (auto [operand, layout] :
         llvm::zip(op->getOperands(), chosen.operands)) {
      arrivesWhole &= layout.partial.empty();
      arrivesLookedUp |= !layout.partial.empty() && lookedUp.contains(operand);
    }
    if (arrivesLookedUp ||
        (arrivesWhole && isa<ElementOpInterface, ViewOpInterface>(op)))
      lookedUp.insert(op->getResult(0));
  }

  LogicalResult select(Operation *op) {
    const Rule &rule = ruleOf(op);
    carryPieces(op, rule);
    const Decision *chosen = &implement(op, rule);
    PlaceAttr place = getPlace(op);
    for (auto [operand, needed] :
         llvm::zip(op->getOperands(), chosen->operands))
      if (failed(provideWholeBatch(op, operand, needed, chosen->isPerRow)))
        return failure();
    if (getPlace(op) != place)
      chosen = &implement(op, rule);

    noteLookUps(op, *chosen);
    setShardings(op, chosen->shardings);
    setNeeds(op, chosen->needs);
    setLabels(op, chosen->labels);
    return success();
  }

  /// If `op` only adds pieces to what its loop carries, lets that be partial,
  /// so that it is reduced once, after the loop.
  void carryPieces(Operation *op, const Rule &rule) {
    auto loop = dyn_cast<ControlOpInterface>(op->getParentOp());
    if (!loop || !loop.isLoop() || !op->hasOneUse() || !isSum(rule))
      return;
    for (const Tie &tie : tiesOf(loop)) {
      Value sofar = tie.targets[0];
      if (tie.sources.back() != &*op->use_begin() || !sofar.hasOneUse() ||
          *sofar.user_begin() != op)
        continue;
      const Layout &whole = getLayout(sofar);
      Axes pieces =
          getLayout(op->getOperand(op->getOperand(0) == sofar ? 1 : 0)).partial;
      if (overlaps(pieces, whole.shardingAxes()))
        return;
      setLayout(tie, whole.withPartial(pieces));
      if (implement(op, rule).results[0] != getLayout(sofar))
        setLayout(tie, whole);
    }
  }

  LogicalResult select(ControlOpInterface op) {
    bool isPerRow = llvm::any_of(valuesIn(op), [&](Value value) {
      return overlaps(getLayout(value).usedAxes(), time);
    });
    auto provideAll = [&](Operation *user) {
      return llvm::all_of(user->getOpOperands(), [&](OpOperand &operand) {
        return succeeded(provideWholeBatch(user, operand.get(),
                                           getNeededLayout(operand), isPerRow));
      });
    };
    if (!provideAll(op))
      return failure();
    for (Region &region : op->getRegions())
      if (failed(run(region.front())) ||
          !provideAll(region.front().getTerminator()))
        return failure();
    return success();
  }

  static void setLabels(Operation *op, DictionaryAttr labels) {
    if (labels.empty())
      op->removeDiscardableAttr(kImpl);
    else
      op->setDiscardableAttr(kImpl, labels);
  }

  static LogicalResult refuse(Operation *op, Operation *source) {
    if (getPlace(op).getPhase() != Phase::Forward)
      return emitError(
          source->getLoc(),
          "the gradient here needs the whole batch, as that of a nonlinear "
          "function of a total does. That mixes the rows of the batch, so it "
          "cannot run in micro-batches; set micro_batches to 1");
    InFlightDiagnostic error = emitError(op->getLoc());
    error << describe(op)
          << " mixes the rows of the batch, so it cannot run in "
          << "micro-batches; set micro_batches to 1";
    error.attachNote(source->getLoc())
        << "it needs this " << describe(source) << " over the whole batch";
    return error;
  }

  func::FuncOp function;
  MeshAttr mesh;
  Axes time;
  Provenance provenance;
  Memo<Decision> decisions;
  /// Partial values whose pieces are mostly zeros that the program never had.
  /// They are reduced before they are scaled, since 0 / 0 would be NaN.
  DenseSet<Value> lookedUp;
  /// For an op that moved after the micro-batches, the op whose total it needs.
  DenseMap<Operation *, Operation *> postponedBy;
};

struct SelectImplPass
    : ModulePass<impl::SelectImplBase<SelectImplPass>, Sizes::Placeholders> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Complete);
    if (failed(function) || failed(Selector(*function).run(function->front())))
      return failure();
    setStatistic("partial values",
                 llvm::count_if(valuesIn(*function), [](Value value) {
                   return !getSharding(value).getValue().partial.empty();
                 }));
    return success();
  }
};

} // namespace
} // namespace distopt
