// Megatron's sequence parallelism: between the tensor-parallel regions, the
// sequence is sharded over `mp`. This file puts constraints at the edges of
// those regions, and at the edges of modules that have a sequence style.
//
//   h = norm(x)      [b, seq{mp}, width]
//   g = gather(h)    [b, seq, width]         all-gather
//   u = up(g)        [b, seq, hidden{mp}]    colwise
//   y = down(u)      [b, seq{mp}, width]     rowwise, reduce-scatter
//
// The all-gather is marked to be recomputed, so the backward pass saves the
// shard `h` and gathers it again.

#include "Batch.h"
#include "Strategies.h"
#include "distopt/Plan/Pattern.h"
#include "distopt/Support/Spelling.h"
#include "passes/Analysis/Provenance.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

using Change = SequenceStyle::Change;
/// The uses that each value has across some boundary.
using Crossings = llvm::MapVector<Value, Uses>;

constexpr const char *kAdvice =
    "; if the sequence is not dim 1 of the inputs, say with sequence_dim where "
    "activations have it";

constexpr const char *kSequenceParallelIsSet =
    "mp_config.sequence_parallel is set";

std::string describe(const SequenceStyle &style) {
  return concat(inQuotes(style.pattern), " is ", style.name());
}

class SequenceSharder {
public:
  explicit SequenceSharder(const Model &model)
      : model(model), mp(model.plan.find({"mp"})),
        tracker(model, model.plan.find({"sep", "mp"})),
        provenance(model.function) {}

  LogicalResult applyStyles() {
    std::map<std::string, const SequenceStyle *> inputs, outputs;
    for (const SequenceStyle &style : model.plan.sequenceStyles) {
      FailureOr<std::vector<std::string>> modules =
          model.matchModules(style.pattern);
      if (failed(modules))
        return failure();
      for (const std::string &module : *modules)
        if (failed(choose(inputs, module, style, &SequenceStyle::input)) ||
            failed(choose(outputs, module, style, &SequenceStyle::output)))
          return failure();
    }
    for (const auto &[module, style] : inputs)
      if (!changeAll(crossings(module, /*inward=*/true), style->input, false,
                     describe(*style)))
        return unsuitable(*style, module, "takes");
    for (const auto &[module, style] : outputs) {
      // With `sequence_parallel` set, the ops after a module are sharded
      // anyway.
      Change change =
          model.plan.sequenceParallel ? Change::Split : style->output;
      if (!changeAll(crossings(module, /*inward=*/false), change, true,
                     describe(*style)))
        return unsuitable(*style, module, "gives");
    }
    return tracker.verifySequenceDim();
  }

  LogicalResult shardBetween(ArrayRef<ParallelLayer> layers) {
    Crossings inputs, outputs;
    for (ParallelLayer layer : layers)
      if (!layer.input)
        outputs[layer.op->getResult(0)] = usesOf(layer.op->getResult(0));
    // One layer's output may be another's input, so the inputs are collected
    // after the outputs have their constraints.
    bool shardsOutput =
        changeAll(outputs, Change::Split, true, kSequenceParallelIsSet);
    for (ParallelLayer layer : layers) {
      if (!layer.input)
        continue;
      // Layers that read one value share its gather, and their gradients one
      // reduce-scatter.
      OpOperand *use = layer.input;
      while (use->get().hasOneUse() &&
             use->get().getDefiningOp<ViewOpInterface>())
        use = &use->get().getDefiningOp()->getOpOperand(0);
      if (!gathered.contains(use->get()))
        inputs[use->get()].push_back(use);
    }
    bool gathersInput =
        changeAll(inputs, Change::Gather, false, kSequenceParallelIsSet);
    if (failed(tracker.verifySequenceDim()))
      return failure();
    if (!gathersInput && !shardsOutput)
      return model.error(
          kSequenceParallelIsSet,
          ", but no colwise or rowwise layer works on a sequence", kAdvice);
    return success();
  }

private:
  LogicalResult choose(std::map<std::string, const SequenceStyle *> &chosen,
                       const std::string &module, const SequenceStyle &style,
                       Change SequenceStyle::*side) const {
    if (style.*side == Change::None)
      return success();
    const SequenceStyle &other = *chosen.emplace(module, &style).first->second;
    if (other.*side != style.*side)
      return model.error(inQuotes(other.pattern), " makes ", inQuotes(module),
                         " ", other.name(), ", and ", inQuotes(style.pattern),
                         " makes it ", style.name());
    return success();
  }

  LogicalResult unsuitable(const SequenceStyle &style,
                           const std::string &module, const char *verb) const {
    if (failed(tracker.verifySequenceDim()))
      return failure();
    return model.error(describe(style), ", but ", inQuotes(module), " ", verb,
                       " no activation with a sequence", kAdvice);
  }

  /// Returns whether a value is a real activation, and not a mask or positions.
  bool isComputed(Value value) const {
    value = beforeConstraints(value);
    return !provenance.isCheap(value) ||
           provenance.dependsOn(value, Role::Frozen);
  }

  Crossings crossings(const std::string &module, bool inward) {
    auto isInside = [&](Operation *op) {
      return op && isWithin(moduleOf(op), module);
    };
    Crossings found;
    func::FuncOp function = model.function;
    for (Operation &op : function.front())
      if (isInside(&op) == inward)
        for (OpOperand &use : op.getOpOperands())
          if (isInside(use.get().getDefiningOp()) != inward &&
              isa<FloatType>(getElementTypeOrSelf(use.get())) &&
              tracker.withSequence(use.get()))
            found[use.get()].push_back(&use);
    // Masks are kept if nothing else crosses, as may be so for a model's first
    // module.
    auto isMask = [&](const auto &each) { return !isComputed(each.first); };
    if (!llvm::all_of(found, isMask))
      found.remove_if(isMask);
    return found;
  }

  /// Shards or gathers the sequence of each value. Returns whether any of the
  /// values has a sequence.
  bool changeAll(const Crossings &values, Change change, bool atSource,
                 const std::string &why) {
    PlanEntry entry{why, mp, PlanEntry::MovesHere};
    bool found = false;
    for (const auto &[value, uses] : values) {
      std::optional<Layout> layout = tracker.withSequence(value);
      if (!layout || uses.empty())
        continue;
      found = true;
      // A value is sharded before it is gathered. Otherwise the cheapest
      // program would leave the preceding norm replicated.
      Sharding sharding = shardedOver(*layout, mp);
      Value sharded = atSource ? model.constrainResult(uses, sharding, entry)
                               : model.constrainUses(uses, sharding, entry);
      if (change != Change::Gather)
        continue;
      ConstraintOp gather = model.constrainResult(
          usesOf(sharded), gatheredOver(*layout, mp), entry);
      alwaysRecompute(gather);
      gathered.insert(gather);
    }
    return found;
  }

  const Model &model;
  Axes mp;
  BatchTracker tracker;
  Provenance provenance;
  DenseSet<Value> gathered;
};

} // namespace

LogicalResult shardSequence(const Model &model,
                            ArrayRef<ParallelLayer> layers) {
  if (!model.plan.sequenceParallel && model.plan.sequenceStyles.empty())
    return success();
  SequenceSharder sharder(model);
  if (failed(sharder.applyStyles()))
    return failure();
  return model.plan.sequenceParallel ? sharder.shardBetween(layers) : success();
}

} // namespace distopt
