// Context parallelism: `sep` shards the sequence through the whole model. An
// attention needs all positions, so this file puts constraints around each one.
// It chooses whichever of two methods moves fewer bytes.
//
// Ulysses uses all-to-alls to trade a sharded sequence for sharded heads:
//
//   q, k, v: [b, heads, seq{sep}, d] -> [b, heads{sep}, seq, d]
//   output:  [b, heads{sep}, seq, d] -> [b, heads, seq{sep}, d]
//
// The other method leaves the queries in place and all-gathers the keys and
// values. The backward pass gathers them again, so only their shards are saved:
//
//   k, v:    [b, heads, seq{sep}, d] -> [b, heads, seq, d]
//
// For example, with 32 query heads and sep = 4, `prefersAllToAll` counts these
// heads of the full sequence for a rank. Grouped-query attention favours
// gathering. There is no ring attention.
//
//   key heads   Ulysses              gathering
//   32          2 * (16 + 16) = 64   3 * 64 = 192
//   4           2 * (16 + 2) = 36    3 * 8 = 24

#include "Attention.h"
#include "Batch.h"
#include "Strategies.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

/// A use of a tensor, and the tensor's layout with its sequence sharded.
struct ShardedUse {
  OpOperand *use = nullptr;
  Layout layout;

  int64_t size() const { return product(layout.shape()); }
};

class ContextSharder {
public:
  explicit ContextSharder(const Model &model)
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
        shardAttention(attention);
    for (const auto &[value, layout] : starts) {
      Sharding sharding = shardedOver(layout, sep);
      for (DimSharding &dim : sharding.dims)
        dim.open = true;
      model.constrainResult(usesOf(value), sharding, contextEntry(model.plan));
    }
    return tracker.verifySequenceDim();
  }

private:
  /// Returns the layout for a linear layer's result if the plan sets
  /// `sequence_dim`. The sharding then cannot propagate from the inputs, so it
  /// starts anew at each layer.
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

  /// Follows an operand back through views and casts to its smallest form. For
  /// grouped-query attention, that is the keys or values before their heads are
  /// repeated.
  ShardedUse beforeRepeating(const Attention::Operand &operand) const {
    ShardedUse least{operand.use, bySequence(operand.use->get(), operand)};
    for (ShardedUse each = least; each.use->get().hasOneUse();) {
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

  /// Returns whether Ulysses moves no more than gathering does. Both costs
  /// count the head vectors that one rank needs in a step.
  bool prefersAllToAll(const Attention &attention,
                       const ShardedUse &keys) const {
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
    // Ulysses moves queries, keys, values and outputs once in each pass. The
    // other method gathers keys and values in both passes, and reduce-scatters
    // their gradients.
    return 2 * (2 * ofQueries + 2 * ofKeys(ranks)) <= 3 * (2 * ofKeys(groups));
  }

  void shardAttention(const Attention &attention) const {
    PlanEntry entry{
        "mesh.sep splits the sequence, which attention needs unsharded", sep,
        PlanEntry::MovesHere};
    auto keepSharded = [&](const ShardedUse &source) {
      return model.constrainUses(source.use, shardedOver(source.layout, sep),
                                 entry);
    };
    ShardedUse keys = beforeRepeating(attention.key),
               values = beforeRepeating(attention.value);
    bool isUlysses = prefersAllToAll(attention, keys);
    remarkDone(attention.query.use->getOwner(), "dist-apply-plan")
        << remark::add(isUlysses
                           ? "attention is sharded by heads, with all-to-alls "
                             "as in Ulysses"
                           : "attention gathers its keys and values over sep");
    if (!isUlysses) {
      for (const ShardedUse &gathered : {keys, values})
        alwaysRecompute(
            model.constrainResult(usesOf(keepSharded(gathered)),
                                  gatheredOver(gathered.layout, sep), entry));
      return;
    }

    for (const ShardedUse &source :
         {beforeRepeating(attention.query), keys, values})
      keepSharded(source);
    for (const auto &operand :
         {attention.query, attention.key, attention.value})
      model.constrainUses(operand.use, byHeads(operand.use->get(), operand),
                          entry);
    Value output = attention.value.use->getOwner()->getResult(0);
    if (output.use_empty())
      return;
    output = model.constrainResult(usesOf(output),
                                   byHeads(output, attention.output), entry);
    model.constrainResult(
        usesOf(output), shardedOver(bySequence(output, attention.output), sep),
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
  return ContextSharder(model).run();
}

} // namespace distopt
