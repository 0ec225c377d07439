// Context parallelism: `sep` shards the sequence through the whole model. An
// attention needs all keys, and gets them in the way that costs least; see
// ContextCosts.cpp.
//
// Ulysses uses all-to-alls to trade a sharded sequence for sharded heads:
//
//   q, k, v: [b, seq{sep}, heads, d] -> [b, seq, heads{sep}, d]
//   output:  [b, seq, heads{sep}, d] -> [b, seq{sep}, heads, d]
//
// Gathering leaves the queries sharded, and all-gathers the keys and values.
// The backward pass gathers them again, so only their shards are saved:
//
//   k, v:    [b, seq{sep}, heads, d] -> [b, seq, heads, d]
//
// A zigzag, which evens out a causal mask's work, and a ring are methods of the
// op itself, which passes/Sharding/ExpandAttention.cpp carries out.

#include "Batch.h"
#include "ContextCosts.h"
#include "Strategies.h"
#include "passes/Analysis/Provenance.h"

#include <numeric>

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Attention;

namespace distopt {
namespace {

/// Makes the query heads divisible among `ranks` together with their key heads.
/// A rank must have whole groups, or a part of one.
void repeatKeyHeads(nn::AttentionOp op, int64_t ranks) {
  Attention parts = Attention::of(op);
  int64_t keyHeads = parts.sizeOf('g'), dim = parts.batchRank() + 1;
  if (keyHeads <= 0 || parts.sizeOf('h') % ranks != 0 ||
      keyHeads % ranks == 0 || ranks % keyHeads == 0)
    return;
  InheritingBuilder builder(op);
  builder.inherit(nn::kModule, op);
  for (OpOperand &operand : op->getOpOperands().slice(Attention::Key, 2)) {
    Sizes grouped = shapeOf(operand.get()), merged = grouped;
    merged[dim] = std::lcm(keyHeads, ranks);
    grouped.insert(grouped.begin() + dim + 1, merged[dim] / keyHeads);
    operand.set(nn::Expr(builder, operand.get())
                    .repeat(grouped, dim + 1)
                    .reshape(merged));
  }
}

SmallVector<nn::AttentionOp> attentionsOf(const Model &model) {
  func::FuncOp function = model.function;
  return llvm::filter_to_vector(
      function.getOps<nn::AttentionOp>(),
      [](nn::AttentionOp op) { return !op.isComposite(); });
}

class ContextSharder {
public:
  explicit ContextSharder(const Model &model)
      : model(model), sep(model.plan.find({"sep"})), tracker(model, sep),
        provenance(model.function) {}

  LogicalResult run() {
    func::FuncOp function = model.function;
    SmallVector<std::pair<Value, Layout>> starts;
    for (Operation *op : llvm::make_pointer_range(function.front()))
      if (std::optional<Layout> layout =
              isContraction(op) ? startAt(op) : std::nullopt)
        starts.emplace_back(op->getResult(0), *layout);
    for (nn::AttentionOp op :
         llvm::filter_to_vector(attentionsOf(model), [&](nn::AttentionOp each) {
           return isAlongSequence(each.getQuery()) &&
                  isAlongSequence(each.getKey());
         }))
      shardAttention(op);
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

  bool isAlongSequence(Value tensor) const {
    Layout layout = tracker.follow(tensor);
    return model.plan.sequenceDim || !overlaps(layout.shardingAxes(), sep) ||
           overlaps(layout.dims.end()[-3].axes(), sep);
  }

  Layout bySequence(Value tensor) const {
    Layout layout = Layout::replicated(shapeOf(tensor));
    layout.dims.end()[-3] = layout.dims.end()[-3].with(sep);
    return layout;
  }

  /// `sep` divides the heads that `mp` leaves to a rank.
  Sharding byHeads(Value tensor) const {
    int64_t groups = model.plan.degree("mp");
    Sharding sharding = gatheredOver(bySequence(tensor), sep);
    sharding.dims.end()[-2].factors = {
        {groups, {}}, {shapeOf(tensor).end()[-2] / groups, sep}};
    return sharding;
  }

  bool isPossible(ContextWay way, const Attention &parts) const {
    int64_t ranks = sizeOf(sep);
    Size length = parts.sizeOf('s');
    switch (way) {
    case ContextWay::Ulysses:
      return parts.sizeOf('h') % (model.plan.degree("mp") * ranks) == 0;
    case ContextWay::Zigzag:
      return length % (2 * ranks) == 0 &&
             nn::needsZigzag(parts.band, length.typical());
    case ContextWay::Ring:
      return length % ranks == 0 && parts.sizeOf('t') % ranks == 0;
    case ContextWay::Gather:
      break;
    }
    return true;
  }

  /// A method that the plan names is taken wherever it is possible.
  ContextWay choose(const Attention &parts) const {
    using enum ContextWay;
    auto possible = llvm::filter_to_vector(
        std::array{Ulysses, Gather, Zigzag, Ring},
        [&](ContextWay way) { return isPossible(way, parts); });
    switch (model.plan.contextMethod) {
    case Plan::ContextMethod::Ulysses:
      return possible.front();
    case Plan::ContextMethod::Gather:
      return llvm::is_contained(possible, Zigzag) ? Zigzag : Gather;
    case Plan::ContextMethod::Ring:
      return llvm::is_contained(possible, Ring) ? Ring : Gather;
    case Plan::ContextMethod::Auto:
      break;
    }
    return std::ranges::min(possible, {}, [&](ContextWay way) {
      return secondsAddedBy(way, parts, model.plan);
    });
  }

  void shardAttention(nn::AttentionOp op) const {
    PlanEntry entry{
        "mesh.sep splits the sequence, which attention needs unsharded", sep,
        PlanEntry::MovesHere};
    auto keepSharded = [&](OpOperand &use) {
      return model.constrainUses(&use, shardedOver(bySequence(use.get()), sep),
                                 entry);
    };
    ContextWay way = choose(Attention::of(op));
    constexpr std::array kRemarks{
        "attention is sharded by heads, with all-to-alls as in Ulysses",
        "attention gathers its keys and values over sep",
        "attention gathers its keys and values over sep, and zigzags its "
        "queries",
        "attention passes its keys and values round a ring over sep"};
    remarkDone(op, "dist-apply-plan")
        << remark::add(kRemarks[static_cast<size_t>(way)]);
    if (way == ContextWay::Zigzag || way == ContextWay::Ring) {
      op.setMethod(way == ContextWay::Ring ? nn::ContextMethod::ring
                                           : nn::ContextMethod::zigzag);
      op.setAxesAttr(AxesAttr::get(model.mesh, sep));
      entry.attachTo(op.getOutput());
    }
    if (way == ContextWay::Gather || way == ContextWay::Zigzag)
      for (OpOperand &use : op->getOpOperands().slice(Attention::Key, 2)) {
        Value sharded = keepSharded(use);
        alwaysRecompute(model.constrainResult(
            &use, gatheredOver(bySequence(sharded), sep), entry));
      }
    if (way != ContextWay::Ulysses)
      return;

    for (OpOperand &use : op->getOpOperands().take_front(Attention::Output))
      keepSharded(use);
    int64_t ranks = model.plan.degree("mp") * sizeOf(sep);
    repeatKeyHeads(op, ranks);
    for (OpOperand &use : op->getOpOperands().take_front(Attention::Output))
      if (shapeOf(use.get()).end()[-2] % ranks == 0)
        model.constrainUses(&use, byHeads(use.get()), entry);
      else
        model.constrainUses(&use, gatheredOver(bySequence(use.get()), sep),
                            entry);
    Value output = op.getOutput();
    if (output.use_empty())
      return;
    output = model.constrainResult(usesOf(output), byHeads(output), entry);
    model.constrainResult(usesOf(output), shardedOver(bySequence(output), sep),
                          entry);
  }

  const Model &model;
  Axes sep;
  BatchTracker tracker;
  Provenance provenance;
};

} // namespace

void repeatKeyHeadsForStyles(const Model &model) {
  for (nn::AttentionOp op : attentionsOf(model))
    repeatKeyHeads(op, model.plan.degree("mp"));
}

LogicalResult shardContext(const Model &model) {
  if (model.plan.degree("sep") == 1)
    return success();
  // Dynamic dims keep `nn-raise-attention` from giving the full form.
  func::FuncOp function = model.function;
  nn::decomposeIn(function.front(),
                  [](Operation *op) { return !isa<nn::AttentionOp>(op); });
  return ContextSharder(model).run();
}

} // namespace distopt
