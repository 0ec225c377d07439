#include "../Bodies.h"
#include "../Entry.h"
#include "../Locality.h"
#include "../Provenance.h"
#include "../StandIns.h"
#include "distopt/NN/Signature.h"
#include "distopt/Sharding/Completion.h"
#include "distopt/Support/Spelling.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_COMPLETE
#include "distopt/Passes/Passes.h.inc"

namespace {

using Node = ShardingGraph::Node;

/// The masks and indices that a few ops make out of nothing, with the number of
/// those ops.
DenseMap<Operation *, int> findPositional(Block &body) {
  constexpr int kMostOps = 32;
  DenseMap<Operation *, int> found;
  for (Operation &op : body) {
    if (op.getNumResults() != 1 || !isa<ShardableOpInterface>(op) ||
        isa<DistDialect>(op.getDialect()) ||
        !getElementTypeOrSelf(op.getResult(0)).isInteger())
      continue;
    int count = 1;
    for (Value operand : op.getOperands())
      count += found.lookup_or(operand.getDefiningOp(), kMostOps);
    if (count <= kMostOps && !ruleOf(&op).heavy)
      found[&op] = count;
  }
  return found;
}

/// A constant, a broadcast or a mask that is shared would tie its users'
/// shardings together for no reason. Copies that end up alike are merged again.
void copyFreeOpsPerUse(Block &body) {
  DenseMap<Operation *, int> positional = findPositional(body);
  for (Operation &op : llvm::reverse(body)) {
    if ((!op.hasTrait<Rematerializable>() && !positional.contains(&op)) ||
        op.hasAttr(kSharding))
      continue;
    OpBuilder builder(op.getContext());
    builder.setInsertionPointAfter(&op);
    while (op.getResult(0).hasNUsesOrMore(2))
      op.use_begin()->set(builder.clone(op)->getResult(0));
  }
}

/// A reshard that the user wrote asks for its result and nothing more.
void turnReshardsIntoConstraints(Block &body) {
  for (auto reshard : llvm::make_early_inc_range(body.getOps<ReshardOp>())) {
    InheritingBuilder builder(reshard);
    reshard.replaceAllUsesWith(Value(ConstraintOp::create(
        builder, reshard.getInput(), reshard.getSharding())));
    reshard.erase();
  }
}

void fix(Node &node, const Rule::TensorMap &tensor, ShardingAttr annotation,
         const Shape &shape) {
  if (!annotation)
    return;
  const Sharding &sharding = annotation.getValue();
  Layout layout = sharding.layout(shape);
  for (Rule::Kind kind : {Rule::Kind::Parallel, Rule::Kind::Reduced,
                          Rule::Kind::Mapped, Rule::Kind::Window})
    node.rule.tryCut(node.fixed, tensor, layout, kind);
  for (auto [factors, dim] : llvm::zip(tensor, sharding.dims))
    for (int factor : factors)
      node.closed[factor] = node.closed[factor] || !dim.open;
  llvm::append_range(node.reserved, layout.partial);
}

/// `layout` with the partial axes of the annotation, if there is one.
Layout withPartialOf(ShardingAttr annotation, const Layout &layout) {
  if (!annotation)
    return layout;
  return layout.withPartial(annotation.getValue().partial,
                            annotation.getValue().reduction);
}

/// About how often a block runs, for each run of the function.
int64_t runsOf(Block *body) {
  constexpr int64_t kUnknownRuns = 8, kMostRuns = 1 << 12;
  auto control = dyn_cast<ControlOpInterface>(body->getParentOp());
  if (!control)
    return 1;
  int64_t runs =
      control.getRuns().value_or(control.isLoop() ? kUnknownRuns : 1);
  return std::min(std::clamp<int64_t>(runs, 1, kMostRuns) *
                      runsOf(control->getBlock()),
                  kMostRuns);
}

class Completer {
public:
  explicit Completer(func::FuncOp function)
      : function(function), ops(opsIn(function)), mesh(getMesh(function)) {
    llvm::erase_if(ops, [](Operation *op) {
      return op->hasTrait<OpTrait::IsTerminator>();
    });
    graph.mesh = mesh.getValue();
  }

  LogicalResult run() {
    if (failed(addNodes()))
      return failure();
    assignments = completeSharding(graph);
    annotate();
    return success();
  }

private:
  int numberOf(Value value) {
    auto [entry, isNew] = numbers.try_emplace(value, graph.elementBytes.size());
    if (isNew)
      graph.elementBytes.push_back(
          byteWidth(*dtypeOf(getElementTypeOrSelf(value))) *
          runsOf(value.getParentBlock()));
    return entry->second;
  }

  Node &addNode(Rule rule, ValueRange operands, ValueRange results) {
    Node &node = graph.nodes.emplace_back();
    node.fixed = rule.uncut();
    node.closed.assign(rule.factors.size(), false);
    node.rule = std::move(rule);
    for (Value operand : operands)
      node.operands.push_back(numberOf(operand));
    for (Value result : results)
      node.results.push_back(numberOf(result));
    return node;
  }

  /// An argument, which takes its next value if it has one; or a result.
  LogicalResult addBoundary(Value in, Value out, ShardingAttr annotation) {
    Value value = out ? out : in;
    Shape shape = shapeOf(value);
    if (annotation && overlaps(annotation.getValue().layout(shape).usedAxes(),
                               graph.mesh.timeAxes()))
      return emitError(value.getLoc(), "an argument or a result cannot be cut "
                                       "over time; use a dist.constraint");
    Node &node =
        addNode(Rule::elementwise(shape, in ? 1 : 0, Rule::Linearity::None),
                in ? ValueRange(in) : ValueRange(),
                out ? ValueRange(out) : ValueRange());
    node.repeated = false;
    fix(node, node.rule.results[0], annotation, shape);
    return success();
  }

  LogicalResult addOp(Operation *op) {
    if (isa<DistDialect>(op->getDialect()) && !isa<ShardableOpInterface>(op))
      return op->emitOpError("is made by later passes, and cannot be in the "
                             "input of dist-complete");
    if (!isa<ShardableOpInterface>(op))
      op->emitWarning() << describe(op)
                        << " has no sharding rule, so it runs replicated";
    Node &node = addNode(ruleOf(op), op->getOperands(), op->getResults());
    node.repeated = getPlace(op).isRepeated();
    node.isolated =
        isa<ConstraintOp>(op) && cast<ConstraintOp>(op).getIsolated();
    // An op that can fetch takes any operand as it is.
    for (auto [operand, tensor] :
         llvm::zip(op->getOperands(), node.rule.operands))
      if (auto source = operand.getDefiningOp<ConstraintOp>();
          source && source.getPinned() && node.rule.maps.empty())
        fix(node, tensor, source.getSharding(), shapeOf(operand));
    for (auto [result, tensor] : llvm::zip(op->getResults(), node.rule.results))
      fix(node, tensor, getSharding(result), shapeOf(result));
    return success();
  }

  void addTie(Operation *control, const Tie &tie) {
    auto sources = llvm::map_to_vector(
        tie.sources, [](OpOperand *source) { return source->get(); });
    Shape shape = shapeOf(sources[0]);
    Rule rule = Rule::elementwise(shape, sources.size(), Rule::Linearity::None);
    rule.results.assign(tie.targets.size(), rule.operands[0]);
    rule.reserve(getLocalAxes(control));
    Node &node = addNode(std::move(rule), sources, tie.targets);
    node.repeated = getPlace(control).isRepeated();
    if (tie.hasResult())
      fix(node, node.rule.operands[0], getSharding(tie.targets.back()), shape);
  }

  LogicalResult addNodes() {
    Operation *end = function.front().getTerminator();
    SmallVector<Value> nextValues(function.getNumArguments());
    for (auto [number, value] : llvm::enumerate(end->getOperands()))
      if (std::optional<int64_t> argument =
              TensorAttrs(function, number).updates())
        if (std::exchange(nextValues[*argument], value))
          return end->emitError("two results update argument ")
                 << *argument << ", "
                 << inQuotes(
                        TensorAttrs(function.getArgument(*argument)).name());

    for (auto [argument, next] : llvm::zip(function.getArguments(), nextValues))
      if (failed(addBoundary(next, argument, getSharding(argument))))
        return failure();
    for (Operation *op : ops) {
      if (auto control = dyn_cast<ControlOpInterface>(op))
        for (const Tie &tie : tiesOf(control))
          addTie(op, tie);
      else if (failed(addOp(op)))
        return failure();
    }
    for (auto [number, value] : llvm::enumerate(end->getOperands()))
      if (TensorAttrs attrs(function, number);
          !attrs.updates() && failed(addBoundary(value, {}, attrs.sharding())))
        return failure();
    return success();
  }

  /// Reads the nodes back in the order in which `addNodes` made them.
  void annotate() {
    size_t next = 0;
    auto nextLayouts = [&] {
      std::vector<Layout> layouts;
      for (const Rule::TensorMap &result : graph.nodes[next].rule.results)
        layouts.push_back(Rule::layoutOf(result, assignments[next]));
      ++next;
      return layouts;
    };
    auto annotateBoundary = [&](NamedAttrList &attrs) {
      auto given = cast_if_present<ShardingAttr>(attrs.get(kSharding));
      attrs.set(kSharding, ShardingAttr::get(
                               mesh, withPartialOf(given, nextLayouts()[0])));
    };

    nn::SignatureEditor editor(function);
    llvm::for_each(editor.arguments, annotateBoundary);
    for (Operation *op : ops) {
      if (auto control = dyn_cast<ControlOpInterface>(op)) {
        for (const Tie &tie : tiesOf(control)) {
          setLayout(tie,
                    graph.nodes[next].rule.operandLayout(0, assignments[next]));
          ++next;
        }
        continue;
      }
      auto constraint = dyn_cast<ConstraintOp>(op);
      if (!constraint) {
        setLayouts(op, mesh, nextLayouts());
        continue;
      }
      // Its open dims stay marked, because they let partial values through.
      ShardingAttr given = constraint.getSharding();
      Sharding sharding = Sharding::of(withPartialOf(given, nextLayouts()[0]));
      for (auto [dim, old] : llvm::zip(sharding.dims, given.getValue().dims))
        dim.open = old.open;
      constraint.setShardingAttr(ShardingAttr::get(mesh, sharding));
    }
    for (auto [number, result] : llvm::enumerate(editor.results)) {
      if (std::optional<int64_t> argument =
              TensorAttrs(function, number).updates())
        result.attrs.set(kSharding, editor.arguments[*argument].get(kSharding));
      else
        annotateBoundary(result.attrs);
    }
  }

  func::FuncOp function;
  SmallVector<Operation *> ops;
  MeshAttr mesh;
  ShardingGraph graph;
  DenseMap<Value, int> numbers;
  std::vector<Assignment> assignments;
};

struct CompletePass : impl::CompleteBase<CompletePass> {
  static LogicalResult run(ModuleOp module) {
    FailureOr<func::FuncOp> function = getEntry(module, State::Placed);
    if (failed(function) || failed(stackLocalResults(*function)))
      return failure();
    for (Block *body : bodiesOf(*function)) {
      turnReshardsIntoConstraints(*body);
      copyFreeOpsPerUse(*body);
    }
    Locality locality(*function);
    if (failed(locality.verify()))
      return failure();
    locality.annotate();
    return Completer(*function).run();
  }

  void runOnOperation() override {
    if (failed(runWithStandIns(getOperation(), run)))
      signalPassFailure();
  }
};

} // namespace
} // namespace distopt
