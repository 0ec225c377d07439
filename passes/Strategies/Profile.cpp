// Summarises a model for the plan search's analytic cost model. One walk over
// the ops divides the model into parts, each of which ends with a layer. For
// each part it records the weights, the matmuls' sizes, how tensor parallelism
// shards them, and the elements that pass to later parts. Parts with equal work
// share one record, so a model of 80 equal layers needs only a few records.

#include "distopt/Passes/Strategies/Profile.h"

#include "Batch.h"
#include "Strategies.h"
#include "distopt/NN/Attention.h"
#include "distopt/NN/EinsumSpec.h"
#include "distopt/Plan/Pattern.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Provenance.h"

#include <numeric>

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

double elementsOf(Value value) { return typicalElementsOf(value); }

/// Returns a matmul's sizes. `n` covers the dims that only operand `right` and
/// the result have.
MatmulSize sizeOf(const Rule &rule, unsigned right) {
  MatmulSize size;
  for (auto [number, factor] : llvm::enumerate(rule.factors)) {
    // A routed matmul has a row for each of its ids, whatever the experts.
    if (rule.routing && dimWith(rule.operands[2], number))
      size.m *= factor.size;
    if (rule.routing && (dimWith(rule.operands[2], number) ||
                         std::cmp_equal(number, rule.routing->experts)))
      continue;
    bool inLeft = dimWith(rule.operands[1 - right], number).has_value(),
         inRight = dimWith(rule.operands[right], number).has_value();
    (factor.kind == Rule::Kind::Reduced ? size.k
     : inLeft && inRight                ? size.batch
     : inRight                          ? size.n
                                        : size.m) *= factor.size;
  }
  return size;
}

DenseMap<Operation *, MatmulSharding>
matmulShardingsOf(ArrayRef<ParallelLayer> layers) {
  DenseMap<Operation *, MatmulSharding> shardings;
  for (ParallelLayer layer : layers)
    shardings[layer.op] =
        layer.input ? MatmulSharding::Column : MatmulSharding::Row;
  return shardings;
}

class Profiler {
public:
  Profiler(Model &model, SetVector<BlockArgument> experts,
           ArrayRef<ParallelLayer> layers)
      : model(model), function(model.function), experts(std::move(experts)),
        shardings(matmulShardingsOf(layers)), provenance(function) {}

  FailureOr<ModelProfile> run() {
    for (Value input : batchInputs(function)) {
      Sizes shape = shapeOf(input);
      profile.rows = shape[0];
      if (shape.size() > 1 && profile.positions == 1)
        profile.positions = shape[1];
    }
    FailureOr<int64_t> splits = countSplitsAtModules(model);
    if (failed(splits))
      return failure();
    profile.chunks += *splits;
    DenseMap<Operation *, std::string> ends = findEnds();
    for (Operation &op : function.front().without_terminator()) {
      add(&op);
      llvm::for_each(opsIn(&op), [&](Operation *inner) { add(inner); });
      inPart.push_back(&op);
      if (auto end = ends.find(&op); end != ends.end())
        endPart(end->second);
    }
    endPart("");
    return profile;
  }

private:
  /// Returns the last op of each numbered layer or, in a model without such
  /// layers, of each module that has a matmul. A layer that ends the model is
  /// left out, since nothing follows it to split off.
  DenseMap<Operation *, std::string> findEnds() {
    bool hasLayers = llvm::any_of(model.modules, [](const std::string &module) {
      return !layerOf(module).empty();
    });
    std::map<std::string, Operation *> lastOps;
    for (Operation &op : function.front().without_terminator())
      if (hasLayers || isContraction(&op))
        lastOps[std::string(hasLayers ? layerOf(moduleOf(&op))
                                      : moduleOf(&op))] = &op;
    DenseMap<Operation *, std::string> ends;
    for (const auto &[module, op] : lastOps)
      if (!module.empty() &&
          !op->getNextNode()->hasTrait<OpTrait::IsTerminator>())
        ends[op] = module;
    return ends;
  }

  void add(Operation *op) {
    ++profile.ops;
    profile.chunks += isa<SplitPointOp>(op);
    for (Value operand : op->getOperands())
      if (auto weight = dyn_cast<BlockArgument>(operand);
          weight && provenance.isWeight(weight) && seen.insert(weight).second)
        addWeight(weight);
    if (auto attention = dyn_cast<nn::AttentionOp>(op);
        attention && attention.getLse())
      addAttention(attention);
    else if (isContraction(op))
      addMatmul(op);
  }

  void addWeight(BlockArgument weight) {
    bool isSharded = false;
    for (const DimLayout &dim : model.storedLayout(weight).dims)
      if (!dim.isUnsharded()) {
        isSharded = true;
        profile.features =
            profile.features == 0
                ? dim.size().typical()
                : std::min(profile.features, dim.size().typical());
      }
    bool isExpert = experts.contains(weight) && !shapeOf(weight).empty();
    if (isExpert)
      profile.experts = std::gcd(profile.experts, shapeOf(weight)[0].typical());
    work.weights.push_back({elementsOf(weight), isSharded, isExpert,
                            TensorAttrs(weight).role() == Role::Parameter});
  }

  void addAttention(nn::AttentionOp op) {
    nn::Attention parts = nn::Attention::of(op);
    if (parts.sizeOf('h') > 1)
      profile.heads = std::gcd(profile.heads, parts.sizeOf('h').typical());
    double width = parts.sizeOf('d').typical(),
           queries = parts.sizeOf('s').typical(),
           keys = parts.band.count(parts.sizeOf('s'), parts.sizeOf('t'))
                      .typical() /
                  std::max(queries, 1.0),
           batch = elementsOf(op.getLse()) / std::max(queries, 1.0);
    work.attentions.push_back(
        {{batch, queries, keys, width}, activationSharding()});
    work.attended += elementsOf(op.getOutput());
  }

  void addMatmul(Operation *op) {
    unsigned right = provenance.isWeight(op->getOperand(0)) ? 0 : 1;
    Value weight = op->getOperand(right), input = op->getOperand(1 - right);
    MatmulSize size = sizeOf(ruleOf(op), right);
    if (!provenance.isWeight(weight)) {
      work.matmuls.push_back({size, activationSharding()});
      (activationSharding() == MatmulSharding::Batch
           ? work.shardedElements
           : work.unshardedElements) += elementsOf(op->getResult(0));
      return;
    }
    lastSharding = shardings.lookup(op);
    bool sharesInput = !seen.insert(input).second;
    if (auto routed = dyn_cast<nn::RoutedMatmulOp>(op)) {
      nn::EinsumSpec spec(routed.getSpec());
      work.dispatched +=
          size.m * ((spec.lhs[0] == 't' && !sharesInput ? size.k : 0) +
                    (spec.result[0] == 't' ? size.n : 0));
    }
    work.matmuls.push_back({size, lastSharding, true,
                            provenance.dependsOn(weight, Role::Parameter),
                            sharesInput});
    (lastSharding == MatmulSharding::Row ? work.shardedElements
                                         : work.unshardedElements) +=
        sharesInput ? 0 : elementsOf(input);
    (lastSharding == MatmulSharding::Column ? work.shardedElements
                                            : work.unshardedElements) +=
        elementsOf(op->getResult(0));
  }

  /// Returns the sharding of a matmul of two activations. After a colwise
  /// layer, such a matmul is sharded by heads.
  MatmulSharding activationSharding() const {
    return lastSharding == MatmulSharding::Column ? MatmulSharding::Batch
                                                  : MatmulSharding::Replicate;
  }

  void endPart(const std::string &module) {
    for (Operation *op : inPart)
      for (Value result : op->getResults())
        if (!provenance.isCheap(result) &&
            llvm::any_of(result.getUsers(), [&](Operation *user) {
              return user->getBlock() == op->getBlock() &&
                     inPart.back()->isBeforeInBlock(user);
            }))
          work.passedOn += elementsOf(result);
    size_t number = llvm::find(profile.works, work) - profile.works.begin();
    if (number == profile.works.size())
      profile.works.push_back(work);
    profile.parts.push_back({module, number});
    work = {};
    inPart.clear();
  }

  Model &model;
  func::FuncOp function;
  SetVector<BlockArgument> experts;
  DenseMap<Operation *, MatmulSharding> shardings;
  Provenance provenance;
  ModelProfile profile;

  ModelProfile::Work work;
  SmallVector<Operation *> inPart;
  MatmulSharding lastSharding = MatmulSharding::Replicate;
  /// The weights and the layers' inputs that have been counted.
  DenseSet<Value> seen;
};

} // namespace

FailureOr<ModelProfile> profileModel(func::FuncOp function, Plan settings) {
  if (llvm::any_of(function.getArguments(),
                   [](Value argument) { return bool(getSharding(argument)); }))
    return emitPlanError(settings, function,
                         "auto needs a program for one device, but "
                         "this one is annotated for a mesh");
  function->getParentOp()->setAttr(
      kMesh, MeshAttr::get(function.getContext(), settings.mesh()));
  markSharedInputs(function);
  Model model(settings, function);
  if (settings.lacksStyles())
    settings.weightStyles = inferStyles(model);
  if (settings.experts.empty())
    settings.experts = inferExperts(model);
  FailureOr<SetVector<BlockArgument>> experts =
      model.matchWeights(settings.experts);
  if (failed(experts))
    return failure();
  FailureOr<std::vector<ParallelLayer>> layers = applyStyles(model);
  if (failed(layers))
    return failure();
  return Profiler(model, *experts, *layers).run();
}

} // namespace distopt
