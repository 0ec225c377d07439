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

constexpr const char *kSwitch = "mp_config.sequence_parallel is set";

std::string describe(const SequenceStyle &style) {
  return concat(inQuotes(style.pattern), " is ", style.name());
}

class SequenceSplitter {
public:
  explicit SequenceSplitter(const Model &model)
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
      // Under the switch, what follows a module is split anyway.
      Change change =
          model.plan.sequenceParallel ? Change::Split : style->output;
      if (!changeAll(crossings(module, /*inward=*/false), change, true,
                     describe(*style)))
        return unsuitable(*style, module, "gives");
    }
    return tracker.verifySequenceDim();
  }

  LogicalResult splitBetween(ArrayRef<ParallelLayer> layers) {
    Crossings inputs, outputs;
    for (ParallelLayer layer : layers)
      if (!layer.input)
        outputs[layer.op->getResult(0)] = usesOf(layer.op->getResult(0));
    // An output may be an input too, so those are found only afterwards.
    bool splitsOutput = changeAll(outputs, Change::Split, true, kSwitch);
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
    bool gathersInput = changeAll(inputs, Change::Gather, false, kSwitch);
    if (failed(tracker.verifySequenceDim()))
      return failure();
    if (!gathersInput && !splitsOutput)
      return model.error(
          kSwitch, ", but no colwise or rowwise layer works on a sequence",
          kAdvice);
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

  /// Whether it is more than a mask or positions.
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
    // A model's first module may have nothing else.
    auto isMask = [&](const auto &each) { return !isComputed(each.first); };
    if (!llvm::all_of(found, isMask))
      found.remove_if(isMask);
    return found;
  }

  /// Returns whether any of the values has the sequence.
  bool changeAll(const Crossings &values, Change change, bool atSource,
                 const std::string &why) {
    PlanEntry entry{why, mp, PlanEntry::MovesHere};
    bool found = false;
    for (const auto &[value, uses] : values) {
      std::optional<Layout> layout = tracker.withSequence(value);
      if (!layout || uses.empty())
        continue;
      found = true;
      // What is gathered is split first, or else the cheapest program would
      // leave the norm before it whole.
      Sharding split = cutBy(*layout, mp);
      Value cut = atSource ? model.constrainResult(uses, split, entry)
                           : model.constrainUses(uses, split, entry);
      if (change != Change::Gather)
        continue;
      ConstraintOp whole =
          model.constrainResult(usesOf(cut), gatheredOver(*layout, mp), entry);
      alwaysRecompute(whole);
      gathered.insert(whole);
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
  SequenceSplitter splitter(model);
  if (failed(splitter.applyStyles()))
    return failure();
  return model.plan.sequenceParallel ? splitter.splitBetween(layers)
                                     : success();
}

} // namespace distopt
