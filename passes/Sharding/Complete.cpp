// `dist-complete` gives every value a sharding. The algorithm is in
// lib/Sharding/Completion.cpp, and knows nothing of MLIR. This file builds its
// graph, with a node for each argument, op and result, and for each value that
// a loop or a branch passes on. It then writes the chosen shardings back to the
// IR.
//
//   before:  a: [4{x}, 6{y}]   b = tanh(a)      c = transpose(b)
//   after:   a: [4{x}, 6{y}]   b: [4{x}, 6{y}]  c: [6{y}, 4{x}]

#include "distopt/NN/Signature.h"
#include "distopt/Sharding/Completion.h"
#include "distopt/Support/Spelling.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Cloner.h"
#include "passes/Analysis/Locality.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/OpRules.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_COMPLETE
#include "distopt/Passes/Passes.h.inc"

namespace {

using OpSignature = ShardingGraph::OpSignature;

/// Finds the ops that compute masks and indices from no argument, in only a few
/// ops. Maps each of them to that number of ops.
DenseMap<Operation *, int> findPositional(Block &body) {
  constexpr int kMostOps = 32;
  DenseMap<Operation *, int> found;
  for (Operation &op : body) {
    if (op.getNumResults() != 1 || !hasRule(&op) ||
        isa_and_present<DistDialect>(op.getDialect()) ||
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
    while (op.getResult(0).hasNUsesOrMore(2))
      copyForUse(*op.use_begin());
  }
}

/// A reshard that the user wrote only asks for its result's sharding, just as a
/// constraint does.
void turnReshardsIntoConstraints(Block &body) {
  for (auto reshard : llvm::make_early_inc_range(body.getOps<ReshardOp>())) {
    InheritingBuilder builder(reshard);
    reshard.replaceAllUsesWith(Value(ConstraintOp::create(
        builder, reshard.getInput(), reshard.getSharding())));
    reshard.erase();
  }
}

OpSignature openSignature(const Rule &rule, bool repeated) {
  return {rule, rule.unsharded(), std::vector(rule.factors.size(), false),
          /*reserved=*/{}, repeated};
}

void applyAnnotation(OpSignature &signature, const Rule::TensorMap &tensor,
                     ShardingAttr annotation, const Sizes &shape) {
  if (!annotation)
    return;
  const Sharding &sharding = annotation.getValue();
  Layout layout = sharding.layout(shape);
  for (Rule::Kind kind : {Rule::Kind::Parallel, Rule::Kind::Reduced,
                          Rule::Kind::Mapped, Rule::Kind::Window})
    signature.rule.tryShard(signature.fixed, tensor, layout, kind);
  for (auto [factors, dim] : llvm::zip(tensor, sharding.dims))
    for (int factor : factors)
      signature.closed[factor] = signature.closed[factor] || !dim.open;
  llvm::append_range(signature.reserved, layout.partial);
}

/// Returns the sharding in which an op must take a pinned operand, or null. An
/// op that can fetch is not bound by a pin, since it takes its operand in any
/// sharding.
ShardingAttr pinOf(Value operand, const Rule &user) {
  auto source = operand.getDefiningOp<ConstraintOp>();
  return source && source.getPinned() && user.maps.empty()
             ? source.getSharding()
             : ShardingAttr();
}

/// Returns `layout` with the partial axes of the annotation, if there is one.
Layout withPartialOf(ShardingAttr annotation, const Layout &layout) {
  if (!annotation)
    return layout;
  return layout.withPartial(annotation.getValue().partial,
                            annotation.getValue().reduction);
}

/// Estimates how often a block runs for each run of the function.
int64_t runsOf(Block *body) {
  constexpr int64_t kUnknownRuns = 8, kMostRuns = 1 << 12;
  auto control = dyn_cast<ControlOpInterface>(body->getParentOp());
  if (!control)
    return 1;
  int64_t runs =
      control.getRuns().value_or(control.isLoop() ? kUnknownRuns : 1).typical();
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
    completion = completeSharding(graph);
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

  int add(OpSignature signature) {
    graph.signatures.push_back(std::move(signature));
    return static_cast<int>(graph.signatures.size()) - 1;
  }

  void addNode(int signature, ValueRange operands, ValueRange results) {
    ShardingGraph::Node node{signature};
    for (Value operand : operands)
      node.operands.push_back(numberOf(operand));
    for (Value result : results)
      node.results.push_back(numberOf(result));
    graph.nodes.push_back(std::move(node));
  }

  /// Adds the node for an argument or a result of the function. For an
  /// argument, `out` is the argument and `in` is its next value, if it has one.
  /// For a result, `out` is null.
  LogicalResult addBoundary(Value in, Value out, ShardingAttr annotation) {
    Value value = out ? out : in;
    Sizes shape = shapeOf(value);
    if (annotation && overlaps(annotation.getValue().layout(shape).usedAxes(),
                               graph.mesh.timeAxes()))
      return emitError(value.getLoc(),
                       "an argument or a result cannot be sharded "
                       "over time; use a dist.constraint");
    int number =
        boundarySignatures.get({value.getType(), bool(in), annotation}, [&] {
          OpSignature signature = openSignature(
              Rule::elementwise(shape, in ? 1 : 0, Rule::Linearity::None),
              /*repeated=*/false);
          applyAnnotation(signature, signature.rule.results[0], annotation,
                          shape);
          return add(std::move(signature));
        });
    addNode(number, in ? ValueRange(in) : ValueRange(),
            out ? ValueRange(out) : ValueRange());
    return success();
  }

  LogicalResult addOp(Operation *op) {
    if (isa_and_present<DistDialect>(op->getDialect()) && !hasRule(op))
      return op->emitOpError("is made by later passes, and cannot be in the "
                             "input of dist-complete");
    if (!hasRule(op))
      op->emitWarning() << describe(op)
                        << " has no sharding rule, so it runs replicated";
    addNode(signatureNumberOf(op), op->getOperands(), op->getResults());
    return success();
  }

  int signatureNumberOf(Operation *op) {
    const Rule &rule = ruleOf(op);
    bool repeated = getPlace(op).isRepeated();
    bool isolated =
        isa<ConstraintOp>(op) && cast<ConstraintOp>(op).getIsolated();
    MemoKey key(&rule, repeated, isolated);
    for (Value operand : op->getOperands())
      key.add(pinOf(operand, rule));
    for (Value result : op->getResults())
      key.add(getSharding(result));
    return opSignatures.get(key, [&] {
      OpSignature signature = openSignature(rule, repeated);
      signature.isolated = isolated;
      for (auto [operand, tensor] : llvm::zip(op->getOperands(), rule.operands))
        applyAnnotation(signature, tensor, pinOf(operand, rule),
                        shapeOf(operand));
      for (auto [result, tensor] : llvm::zip(op->getResults(), rule.results))
        applyAnnotation(signature, tensor, getSharding(result),
                        shapeOf(result));
      return add(std::move(signature));
    });
  }

  void addTie(Operation *control, const TiedValues &tie) {
    auto sources = llvm::map_to_vector(
        tie.sources, [](OpOperand *source) { return source->get(); });
    Sizes shape = shapeOf(sources[0]);
    Rule rule = Rule::elementwise(shape, sources.size(), Rule::Linearity::None);
    rule.results.assign(tie.targets.size(), rule.operands[0]);
    rule.reserve(getLocalAxes(control));
    OpSignature signature = openSignature(rule, getPlace(control).isRepeated());
    if (tie.hasResult())
      applyAnnotation(signature, rule.operands[0],
                      getSharding(tie.targets.back()), shape);
    addNode(add(std::move(signature)), sources, tie.targets);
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
        for (const TiedValues &tie : tiedValuesOf(control))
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

  const Assignment &assignmentOf(int node) const {
    return completion.assignments[completion.chosen[node]];
  }

  std::vector<Layout> resultLayoutsOf(int node) const {
    std::vector<Layout> layouts;
    for (const Rule::TensorMap &result : graph.signatureOf(node).rule.results)
      layouts.push_back(Rule::layoutOf(result, assignmentOf(node)));
    return layouts;
  }

  ArrayAttr resultShardingsOf(int node) {
    return shardings.get(completion.chosen[node], [&] {
      return shardingsOf(mesh, resultLayoutsOf(node));
    });
  }

  /// Reads the nodes back in the order in which `addNodes` made them.
  void annotate() {
    int next = 0;
    auto nextLayouts = [&] { return resultLayoutsOf(next++); };
    auto annotateBoundary = [&](NamedAttrList &attrs) {
      auto given = cast_if_present<ShardingAttr>(attrs.get(kSharding));
      attrs.set(kSharding, ShardingAttr::get(
                               mesh, withPartialOf(given, nextLayouts()[0])));
    };

    nn::SignatureEditor editor(function);
    llvm::for_each(editor.arguments, annotateBoundary);
    for (Operation *op : ops) {
      if (auto control = dyn_cast<ControlOpInterface>(op)) {
        for (const TiedValues &tie : tiedValuesOf(control)) {
          setLayout(tie, graph.signatureOf(next).rule.operandLayout(
                             0, assignmentOf(next)));
          ++next;
        }
        continue;
      }
      auto constraint = dyn_cast<ConstraintOp>(op);
      if (!constraint) {
        setShardings(op, resultShardingsOf(next++));
        continue;
      }
      // The constraint's open dims stay open, because they let partial values
      // through.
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
  Memo<int> boundarySignatures, opSignatures;
  Completion completion;
  Memo<ArrayAttr> shardings;
};

struct CompletePass : ModulePass<impl::CompleteBase<CompletePass>> {
  /// A file that has only annotations gets the passes that would come first.
  LogicalResult prepare(ModuleOp module) override {
    auto main = module.lookupSymbol<func::FuncOp>("main");
    if (!main || main.isExternal() ||
        llvm::any_of(main.front(), [](Operation &op) {
          return getPlace(&op) && getPlace(&op).isComplete();
        }))
      return success();
    OpPassManager earlier(ModuleOp::getOperationName());
    earlier.addPass(createDecompose());
    earlier.addPass(createUnifyMeshes());
    earlier.addPass(createTagChunks());
    return runPipeline(earlier, module);
  }

  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Placed);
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
    if (failed(Completer(*function).run()))
      return failure();
    setStatistic("sharded values",
                 llvm::count_if(valuesIn(*function), [](Value value) {
                   return llvm::any_of(getLayout(value).dims,
                                       std::not_fn(&DimLayout::isUnsharded));
                 }));
    return success();
  }
};

} // namespace
} // namespace distopt
