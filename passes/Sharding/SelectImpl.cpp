// `dist-select-impl` decides, op by op in program order, the layout in which
// each op needs its operands, and whether its results are partial.
// `selectImplementation` in lib/Sharding makes each choice. A partial value
// flows through linear ops, so that one reduction serves several terms:
//
//   a, b: partial over x
//   c = add(a, b)     needs both partial, and is partial
//   d = tanh(c)       needs c reduced
//
// The pass also finds the ops that need the global batch while there are
// micro-batches. A cheap operand, such as the count of labels, moves before the
// micro-batches. An op that only needs a total, such as the square root of a
// summed loss, moves after them. What each micro-batch needs of the others
// comes from an extra forward pass (Prepass.cpp).

#include "Prepass.h"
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

/// An implementation, and the attributes that record it in the IR.
struct Decision : Implementation {
  ArrayAttr shardings, needs;
  DictionaryAttr labels;
  /// Whether the op is sharded over the time axis.
  bool isPerRow = false;
};

class Selector {
public:
  explicit Selector(func::FuncOp function)
      : function(function), mesh(getMesh(function)),
        time(mesh.getValue().timeAxes()), provenance(function),
        trains(llvm::any_of(function.front().without_terminator(),
                            [](Operation &op) {
                              return getPlace(&op).isRepeated() &&
                                     getPlace(&op).getPhase() > Phase::Forward;
                            })) {}

  LogicalResult run() {
    if (failed(run(function.front())))
      return failure();
    if (wholeBatchUses.empty())
      return success();
    std::string reason = "the loss needs " + describe(wholeBatchUses[0].cause) +
                         " over the whole batch";
    remarkDone(wholeBatchUses[0].cause, "dist-select-impl")
        << remark::add("a prepass computes this over the whole batch");
    if (const WholeBatchUse *impossible =
            addPrepass(function, wholeBatchUses, provenance)) {
      // The first op to mix the rows says most about the model.
      const WholeBatchUse &first = wholeBatchUses[0];
      impossible = getPlace(*first.use).getPhase() == Phase::Forward
                       ? &first
                       : impossible;
      return refuse(impossible->use->getOwner(), impossible->cause);
    }
    function->getParentOp()->setAttr(
        kPrepass, StringAttr::get(mesh.getContext(), reason));
    return success();
  }

private:
  LogicalResult run(Block &body) {
    for (Operation &op : body.without_terminator()) {
      auto control = dyn_cast<ControlOpInterface>(op);
      if (failed(control ? select(control) : select(&op)))
        return failure();
    }
    return success();
  }

  bool mayStayPartial(Value operand, Operation *op, const Rule &rule) const {
    // Outside the micro-batches, deferring a reduction only splits kernels,
    // unless deferring merges two reductions into one.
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
    for (auto [factor, sharded] : llvm::enumerate(chosen.assignment))
      for (const Axis &axis : sharded.axes())
        labels.set(mesh.getValue().nameOf(axis),
                   StringAttr::get(context, labelOf(rule, factor)));
    return {chosen, shardingsOf(mesh, chosen.results),
            shardingsOf(mesh, chosen.operands), labels.getDictionary(context),
            overlaps(axesOf(chosen.assignment), time)};
  }

  /// Returns whether the layout `needed` takes more of `operand` than one
  /// micro-batch has.
  bool needsWholeBatch(Value operand, const Layout &needed) const {
    if (getPlace(operand).getPhase() == Phase::After)
      return true;
    if (time.empty())
      return false;
    Layout have = getLayout(operand).only(time);
    return !have.usedAxes().empty() && have != needed.only(time);
  }

  /// If the op needs more of an operand than one micro-batch, moves the operand
  /// before the micro-batches, or else the op after them, or else leaves the
  /// operand to a prepass. `isPerRow` says that the op is sharded over time.
  LogicalResult provideWholeBatch(OpOperand &use, const Layout &needed,
                                  bool isPerRow) {
    Operation *op = use.getOwner();
    Value operand = use.get();
    if (!getPlace(op).isRepeated() || !needsWholeBatch(operand, needed))
      return success();
    Operation *source = operand.getDefiningOp();
    if (op->getParentOp() != function)
      return refuse(op, source ? source : op->getParentOp());
    if (provenance.isCheap(operand)) {
      hoistBeforeMicroBatches(operand);
      return success();
    }
    Operation *cause = postponedBy.lookup_or(source, source);
    if (isLayer(op, provenance) || (isPerRow && trains)) {
      wholeBatchUses.push_back({&use, cause});
      return success();
    }
    postponedBy[op] = cause;
    moveOutOfMicroBatches(op, Phase::After);
    return success();
  }

  /// Adds the op's result to `lookedUp` if it belongs there. An elementwise op
  /// or a view makes a partial result from operands that are not partial only
  /// by a lookup in a sharded table.
  void noteLookUps(Operation *op, const Implementation &chosen) {
    if (chosen.results.size() != 1 || chosen.results[0].partial.empty())
      return;
    bool arrivesReduced = true, arrivesLookedUp = false;
    for (auto [operand, layout] :
         llvm::zip(op->getOperands(), chosen.operands)) {
      arrivesReduced &= layout.partial.empty();
      arrivesLookedUp |= !layout.partial.empty() && lookedUp.contains(operand);
    }
    if (arrivesLookedUp ||
        (arrivesReduced && isa<ElementOpInterface, ViewOpInterface>(op)))
      lookedUp.insert(op->getResult(0));
  }

  LogicalResult select(Operation *op) {
    const Rule &rule = ruleOf(op);
    carryPartial(op, rule);
    const Decision *chosen = &implement(op, rule);
    PlaceAttr place = getPlace(op);
    for (auto [operand, needed] :
         llvm::zip(op->getOpOperands(), chosen->operands))
      if (failed(provideWholeBatch(operand, needed, chosen->isPerRow)))
        return failure();
    if (getPlace(op) != place)
      chosen = &implement(op, rule);

    noteLookUps(op, *chosen);
    setShardings(op, chosen->shardings);
    setNeeds(op, chosen->needs);
    setLabels(op, chosen->labels);
    return success();
  }

  /// If `op` only adds a partial value to a value that its loop carries, makes
  /// the carried value partial too, so that it is reduced once, after the loop.
  void carryPartial(Operation *op, const Rule &rule) {
    auto loop = dyn_cast<ControlOpInterface>(op->getParentOp());
    if (!loop || !loop.isLoop() || !op->hasOneUse() || !isSum(rule))
      return;
    for (const TiedValues &tie : tiedValuesOf(loop)) {
      Value sofar = tie.targets[0];
      if (tie.sources.back() != &*op->use_begin() || !sofar.hasOneUse() ||
          *sofar.user_begin() != op)
        continue;
      const Layout &reduced = getLayout(sofar);
      Axes partialAxes =
          getLayout(op->getOperand(op->getOperand(0) == sofar ? 1 : 0)).partial;
      if (overlaps(partialAxes, reduced.shardingAxes()))
        return;
      setLayout(tie, reduced.withPartial(partialAxes));
      if (implement(op, rule).results[0] != getLayout(sofar))
        setLayout(tie, reduced);
    }
  }

  LogicalResult select(ControlOpInterface op) {
    bool isPerRow = llvm::any_of(valuesIn(op), [&](Value value) {
      return overlaps(getLayout(value).usedAxes(), time);
    });
    auto provideAll = [&](Operation *user) {
      return llvm::all_of(user->getOpOperands(), [&](OpOperand &operand) {
        return succeeded(
            provideWholeBatch(operand, getNeededLayout(operand), isPerRow));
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
          "the gradient here needs the global batch, as that of a nonlinear "
          "function of a total does. That mixes the rows of the batch, so it "
          "cannot run in micro-batches; set micro_batches to 1");
    InFlightDiagnostic error = emitError(op->getLoc());
    error << describe(op)
          << " mixes the rows of the batch, so it cannot run in "
          << "micro-batches; set micro_batches to 1";
    error.attachNote(source->getLoc())
        << "it needs this " << describe(source) << " over the global batch";
    return error;
  }

  func::FuncOp function;
  MeshAttr mesh;
  Axes time;
  Provenance provenance;
  /// Whether the micro-batches have a backward pass.
  bool trains;
  SmallVector<WholeBatchUse> wholeBatchUses;
  Memo<Decision> decisions;
  /// Partial values that come from a lookup, and so are mostly zeros that the
  /// original program never had. They are reduced before they are scaled, since
  /// 0 / 0 would be NaN.
  DenseSet<Value> lookedUp;
  /// For an op that moved after the micro-batches, the op whose total it needs.
  DenseMap<Operation *, Operation *> postponedBy;
};

struct SelectImplPass : ModulePass<impl::SelectImplBase<SelectImplPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Complete);
    if (failed(function) || failed(Selector(*function).run()))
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
