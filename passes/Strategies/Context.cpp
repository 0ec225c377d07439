#include "Attention.h"
#include "Batch.h"
#include "Strategies.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

/// A use of a tensor, and that tensor cut along its sequence.
struct CutUse {
  OpOperand *use = nullptr;
  Layout layout;

  int64_t size() const { return product(layout.shape()); }
};

class ContextSplitter {
public:
  explicit ContextSplitter(const Model &model)
      : model(model), sep(model.plan.find({"sep"})), tracker(model, sep),
        provenance(model.function) {}

  LogicalResult run() {
    func::FuncOp function = model.function;
    SmallVector<Attention> attentions;
    SmallVector<std::pair<Value, Layout>> starts;
    for (Operation *op : llvm::make_pointer_range(function.front())) {
      if (!isContraction(op))
        continue;
      if (auto found = Attention::endingIn(op, provenance))
        attentions.push_back(*found);
      else if (std::optional<Layout> layout = startAt(op))
        starts.emplace_back(op->getResult(0), *layout);
    }
    for (const Attention &attention : attentions)
      if (isAlongSequence(attention.query) && isAlongSequence(attention.key))
        split(attention);
    for (const auto &[value, layout] : starts) {
      Sharding sharding = cutBy(layout, sep);
      for (DimSharding &dim : sharding.dims)
        dim.open = true;
      model.constrainResult(usesOf(value), sharding, contextEntry(model.plan));
    }
    return tracker.verifySequenceDim();
  }

private:
  /// Where the cut cannot spread from the inputs, it starts at each layer.
  std::optional<Layout> startAt(Operation *op) {
    if (!model.plan.sequenceDim || op->use_empty() ||
        provenance.isWeight(op->getOperand(0)) ==
            provenance.isWeight(op->getOperand(1)))
      return std::nullopt;
    return tracker.withSequence(op->getResult(0));
  }

  bool isAlongSequence(const Attention::Operand &operand) const {
    Layout layout = tracker.follow(operand.use->get());
    return model.plan.sequenceDim || !overlaps(layout.shardingAxes(), sep) ||
           overlaps(layout.dims[operand.sequence].axes(), sep);
  }

  Layout bySequence(Value value, const Attention::Dims &dims) const {
    Layout layout = Layout::replicated(shapeOf(value));
    layout.dims[dims.sequence] = layout.dims[dims.sequence].with(sep);
    return layout;
  }

  /// `sep` divides the heads that `mp` leaves to a rank.
  Sharding byHeads(Value value, const Attention::Dims &dims) const {
    int64_t groups = model.plan.degree("mp");
    Sharding sharding = gatheredOver(bySequence(value, dims), sep);
    sharding.dims[*dims.heads].factors = {
        {groups, {}}, {shapeOf(value)[*dims.heads] / groups, sep}};
    return sharding;
  }

  /// Keys or values before their heads are repeated for groups of queries.
  CutUse beforeRepeating(const Attention::Operand &operand) const {
    CutUse least{operand.use, bySequence(operand.use->get(), operand)};
    for (CutUse each = least; each.use->get().hasOneUse();) {
      Operation *op = each.use->get().getDefiningOp();
      if (!isViewOrCast(op))
        break;
      const Rule &rule = ruleOf(op);
      each = {&op->getOpOperand(0),
              rule.operandLayout(0, rule.assignmentOf({each.layout}))};
      if (each.size() > least.size() || each.layout.shardingAxes() != sep)
        break;
      least = each;
    }
    return least;
  }

  /// Counts what one rank receives in a step, in heads of whole sequences.
  bool prefersAllToAll(const Attention &attention, const CutUse &keys) const {
    if (!attention.query.heads)
      return false;
    Value query = attention.query.use->get(), key = attention.key.use->get();
    int64_t heads = shapeOf(query)[*attention.query.heads],
            groups = model.plan.degree("mp"), ranks = groups * sizeOf(sep);
    if (heads % ranks != 0 || keys.size() == 0)
      return false;
    int64_t keyHeads = heads * keys.size() / product(shapeOf(key));
    auto ofKeys = [&](int64_t holders) {
      return shapeOf(key)[attention.key.sequence] * ceilDiv(keyHeads, holders);
    };
    int64_t ofQueries =
        shapeOf(query)[attention.query.sequence] * heads / ranks;
    // Queries, keys, values and outputs move once in each pass. Passed keys and
    // values are gathered in both, and their gradients are scattered.
    return 2 * (2 * ofQueries + 2 * ofKeys(ranks)) <= 3 * (2 * ofKeys(groups));
  }

  void split(const Attention &attention) const {
    PlanEntry entry{"mesh.sep splits the sequence, which attention needs whole",
                    sep, PlanEntry::MovesHere};
    auto cut = [&](const CutUse &source) {
      return model.constrainUses(source.use, cutBy(source.layout, sep), entry);
    };
    CutUse keys = beforeRepeating(attention.key),
           values = beforeRepeating(attention.value);
    bool isUlysses = prefersAllToAll(attention, keys);
    remarkDone(attention.query.use->getOwner(), "dist-apply-plan")
        << remark::add(isUlysses
                           ? "attention is sharded by heads, with all-to-alls "
                             "as in Ulysses"
                           : "attention gathers its keys and values over sep");
    if (!isUlysses) {
      for (const CutUse &passed : {keys, values})
        alwaysRecompute(model.constrainResult(
            usesOf(cut(passed)), gatheredOver(passed.layout, sep), entry));
      return;
    }

    for (const CutUse &source :
         {beforeRepeating(attention.query), keys, values})
      cut(source);
    for (const auto &operand :
         {attention.query, attention.key, attention.value})
      model.constrainUses(operand.use, byHeads(operand.use->get(), operand),
                          entry);
    Value output = attention.value.use->getOwner()->getResult(0);
    if (output.use_empty())
      return;
    output = model.constrainResult(usesOf(output),
                                   byHeads(output, attention.output), entry);
    model.constrainResult(usesOf(output),
                          cutBy(bySequence(output, attention.output), sep),
                          entry);
  }

  const Model &model;
  Axes sep;
  BatchTracker tracker;
  Provenance provenance;
};

} // namespace

LogicalResult shardContext(const Model &model) {
  if (model.plan.degree("sep") == 1)
    return success();
  func::FuncOp function = model.function;
  nn::decomposeIn(function.front(),
                  [](Operation *op) { return !isa<nn::AttentionOp>(op); });
  return ContextSplitter(model).run();
}

} // namespace distopt
