#include "../Entry.h"
#include "../Provenance.h"
#include "distopt/Sharding/Selection.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_SELECTIMPL
#include "distopt/Passes/Passes.h.inc"

namespace {

class Selector {
public:
  explicit Selector(func::FuncOp function)
      : function(function), mesh(getMesh(function)),
        time(mesh.getValue().timeAxes()), provenance(function) {}

  LogicalResult run() {
    for (Operation &op : function.front().without_terminator())
      if (failed(select(&op)))
        return failure();
    return success();
  }

private:
  Implementation implement(Operation *op, const Rule &rule) const {
    bool isRepeated = getPlace(op).isRepeated();
    // Outside the micro-batches, putting a reduction off only splits kernels,
    // unless it merges two of them.
    bool mayPutOff = isRepeated || rule.linearity == Rule::Linearity::Together;
    std::vector<Arrival> arrivals;
    for (Value operand : op->getOperands()) {
      auto source = operand.getDefiningOp<ConstraintOp>();
      arrivals.push_back(
          {getLayout(operand).without(isRepeated ? Axes() : time),
           source && source.getPinned(), mayPutOff && operand.hasOneUse()});
    }
    std::vector<Layout> results;
    for (Value result : op->getResults())
      results.push_back(getLayout(result));
    Implementation chosen =
        selectImplementation(mesh.getValue(), rule, arrivals, results);
    if (isa<ConstraintOp>(op) && !results[0].partial.empty())
      chosen.operands = chosen.results = results;
    return chosen;
  }

  /// Whether one micro-batch of `operand` is too little to make `needed` of.
  bool needsWholeBatch(Value operand, const Layout &needed) const {
    if (getPlace(operand).getPhase() == Phase::After)
      return true;
    Layout have = getLayout(operand).only(time);
    return !have.usedAxes().empty() && have != needed.only(time);
  }

  /// Moves a value, and all that it is made from, before the micro-batches.
  void hoist(Value value) {
    SmallVector<Value> pending{value};
    while (!pending.empty()) {
      Operation *op = pending.pop_back_val().getDefiningOp();
      if (!op || getPlace(op).getPhase() == Phase::Before)
        continue;
      std::vector<Layout> results, needs;
      for (Value result : op->getResults())
        results.push_back(getLayout(result).without(time));
      for (OpOperand &operand : op->getOpOperands())
        needs.push_back(getNeed(operand)
                            .getValue()
                            .layout(shapeOf(operand.get()))
                            .without(time));
      setPlace(op, getPlace(op).withPhase(Phase::Before));
      setLayouts(op, mesh, results);
      setNeeds(op, mesh, needs);
      if (auto labels = op->getAttrOfType<DictionaryAttr>(kImpl)) {
        NamedAttrList spatial(labels);
        for (const Axis &axis : time)
          spatial.erase(mesh.getValue().nameOf(axis));
        setLabels(op, spatial);
      }
      llvm::append_range(pending, op->getOperands());
    }
  }

  LogicalResult select(Operation *op) {
    Rule rule = ruleOf(op);
    Implementation chosen = implement(op, rule);
    for (unsigned i = 0; i < op->getNumOperands() && getPlace(op).isRepeated();
         ++i) {
      Value operand = op->getOperand(i);
      if (!needsWholeBatch(operand, chosen.operands[i]))
        continue;
      if (provenance.isCheap(operand)) {
        hoist(operand);
        continue;
      }
      Operation *cause = postponedBy.lookup(operand.getDefiningOp());
      if (overlaps(axesOf(chosen.assignment), time) ||
          overlaps(getLayout(operand).cutAxes(), time))
        return refuse(op, cause ? cause : operand.getDefiningOp());
      postponedBy[op] = cause ? cause : operand.getDefiningOp();
      setPlace(op, getPlace(op).withPhase(Phase::After));
      chosen = implement(op, rule);
    }

    setLayouts(op, mesh, chosen.results);
    setNeeds(op, mesh, chosen.operands);
    NamedAttrList labels;
    for (auto [factor, cut] : llvm::enumerate(chosen.assignment))
      for (const Axis &axis : cut.axes())
        labels.set(mesh.getValue().nameOf(axis),
                   StringAttr::get(op->getContext(), labelOf(rule, factor)));
    setLabels(op, labels);
    return success();
  }

  static void setLabels(Operation *op, const NamedAttrList &labels) {
    if (labels.empty())
      op->removeDiscardableAttr(kImpl);
    else
      op->setDiscardableAttr(kImpl, labels.getDictionary(op->getContext()));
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
  /// For an op that moved after the micro-batches, the op whose total it needs.
  DenseMap<Operation *, Operation *> postponedBy;
};

struct SelectImplPass : impl::SelectImplBase<SelectImplPass> {
  void runOnOperation() override {
    FailureOr<func::FuncOp> function =
        getEntry(getOperation(), State::Complete);
    if (failed(function) || failed(Selector(*function).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace distopt
