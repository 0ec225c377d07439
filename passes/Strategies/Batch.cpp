// Data parallelism and micro-batches (gradient accumulation). Each input of the
// batch is stored with its rows sharded over the data axes, and with its
// sequence sharded over `sep`. A constraint then shards the rows further over
// the time axis, which selects one micro-batch.
//
// For example, with dp = 2 and three micro-batches:
//
//   x: [24{dp}, 4]                               12 rows on a rank
//   x1 = dist.constraint x to [{dp, mb}, {}]     4 rows at a time
//
// A weight's gradient sums over the rows, so it comes out partial over dp and
// mb. Resolving mb accumulates the gradient, and resolving dp all-reduces it.

#include "Batch.h"

#include "Strategies.h"
#include "distopt/Support/Limits.h"
#include "passes/Analysis/NamedSizes.h"
#include "passes/Analysis/OpRules.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

SmallVector<BlockArgument> batchInputs(func::FuncOp function) {
  return llvm::filter_to_vector(
      function.getArguments(), [](BlockArgument argument) {
        TensorAttrs attrs(argument);
        return attrs.role() == Role::Input && !shapeOf(argument).empty() &&
               !attrs.get<UnitAttr>(kShared);
      });
}

/// Uneven micro-batches split each rank's own rows, and such rows cannot be
/// dispatched to other ranks' experts of a fixed capacity.
static bool suitsExperts(const Plan &plan, func::FuncOp function, Size rows) {
  return plan.experts.empty() || rows % sizeOf(plan.dataAxes()) == 0 ||
         !function.getOps<nn::RoutedMatmulOp>().empty();
}

/// A micro-batch's shards of a sequence are gathered and scattered with no copy
/// only if it has one row. For long rows that saves up to a tenth of a step,
/// which is worth compiling again for a short batch.
static LogicalResult keepSingleRows(const Plan &plan, ModuleOp module,
                                    const Sizes &shape) {
  constexpr int64_t kLongRow = 2048;
  SymbolValues example = getExample(module);
  if (shape.size() < 2 || shape[0].isStatic() ||
      shape[1].evaluate(example) < kLongRow)
    return success();
  int64_t rows = shape[0].evaluate(example), replicas = sizeOf(plan.dataAxes());
  if (plan.microBatchSize == 1
          ? rows % replicas != 0
          : plan.microBatchSize || rows != replicas * plan.microBatches)
    return success();
  std::erase_if(example, [symbols = shape[0].symbols()](const auto &each) {
    return !symbols.contains(each.first);
  });
  return fixSymbols(module, example);
}

LogicalResult preferEvenShards(const Plan &plan, func::FuncOp function) {
  auto module = function->getParentOfType<ModuleOp>();
  bool isOverMp = plan.sequenceParallel || !plan.sequenceStyles.empty();
  int64_t ofSequence = (isOverMp ? plan.degree("mp") : 1) * plan.degree("sep");
  bool hasFixedCapacity =
      !plan.experts.empty() && function.getOps<nn::RoutedMatmulOp>().empty();
  for (BlockArgument input : batchInputs(function)) {
    if (hasFixedCapacity)
      makeMultiple(module, shapeOf(input)[0], sizeOf(plan.dataAxes()));
    for (size_t dim = 1; dim < shapeOf(input).size(); ++dim)
      // A zigzag halves each shard.
      for (int64_t parts : {1, plan.degree("sep") > 1 ? 2 : 1})
        makeMultiple(module, shapeOf(input)[dim], parts * ofSequence);
  }
  SmallVector<BlockArgument> batch = batchInputs(function);
  return ofSequence > 1 && !batch.empty()
             ? keepSingleRows(plan, module, shapeOf(batch.front()))
             : success();
}

LogicalResult countMicroBatches(Plan &plan, func::FuncOp function) {
  SmallVector<BlockArgument> batch = batchInputs(function);
  int64_t replicas = sizeOf(plan.dataAxes());
  if (batch.empty()) {
    if (replicas > 1 || plan.microBatches > 1 || plan.microBatchSize)
      return emitPlanError(plan, function,
                           "the plan splits the batch, but the model has "
                           "no input with a dim to split");
    return success();
  }
  Size allRows = shapeOf(batch.front())[0];
  int64_t rows = allRows.typical();
  if (std::optional<int64_t> size = std::exchange(plan.microBatchSize, {})) {
    plan.microBatches =
        std::max<int64_t>(ceilDiv(ceilDiv(rows, replicas), *size), 1);
    assumeAtMost(allRows, Size(plan.microBatches) * *size * replicas);
  }
  if (plan.microBatches > limits::kMicroBatches)
    return emitPlanError(
        plan, function, "micro_batch_size makes ", plan.microBatches,
        " micro-batches, which is past the limit of ", limits::kMicroBatches);
  if (plan.microBatches > std::max<int64_t>(rows, 1))
    return emitPlanError(plan, function, "micro_batches is ", plan.microBatches,
                         ", but the batch has only ", rows, " rows");
  // With a row for each rank, all further micro-batches would be empty.
  if (rows <= replicas && plan.schedule.lists.empty() &&
      plan.microBatches > 1) {
    assumeAtMost(allRows, replicas);
    plan.microBatches = 1;
  }
  if (plan.microBatches > 1 && !suitsExperts(plan, function, allRows))
    return emitPlanError(
        plan, function, "with experts and micro-batches, the ", replicas,
        " ranks of dp, sharding and ep need equal shares of the "
        "batch, but it has ",
        rows, " rows");
  return success();
}

/// Returns the layout in which an input is stored: its own annotation if it has
/// one, or else rows sharded over the data axes. Dim 1 is sharded over
/// `sequenceAxes`.
static Layout storedInput(const Model &model, BlockArgument input,
                          const Axes &sequenceAxes) {
  Layout layout = model.storedLayout(input);
  if (!model.givenLayout(input))
    layout.dims[0] = layout.dims[0].with(model.plan.dataAxes());
  if (layout.dims.size() > 1 && layout.dims[1].size().magnitude() > 1)
    layout.dims[1] =
        layout.dims[1].with(subtract(sequenceAxes, layout.usedAxes()));
  return layout;
}

static SmallVector<BlockArgument> inputsWithRows(const Model &model) {
  SmallVector<BlockArgument> inputs = batchInputs(model.function);
  for (const SideInput &side : model.sideInputs)
    inputs.push_back(side.input);
  return inputs;
}

/// Unsplit, a tower takes three passes in each micro-batch. Split, it takes
/// four in all, and the batch takes one more.
static bool gainsByPrepass(const Model &model, const SideInput &side) {
  int64_t batch = shapeOf(batchInputs(model.function).front())[0].typical();
  return side.isOnlyCompared &&
         shapeOf(side.input)[0].typical() * (3 * model.plan.microBatches - 4) >
             batch;
}

/// Adds the time axis to an input's rows. If a side input cannot be split into
/// micro-batches, every micro-batch gets all of its rows.
static Layout inMicroBatches(const Model &model, BlockArgument input,
                             Layout layout) {
  Size rows = shapeOf(input)[0];
  auto side = std::ranges::find(model.sideInputs, input, &SideInput::input);
  if (side != model.sideInputs.end() &&
      (!(side->isOnlySummed || gainsByPrepass(model, *side)) ||
       rows.typical() <= sizeOf(model.plan.dataAxes()) ||
       !suitsExperts(model.plan, model.function, rows)))
    return layout;
  layout.dims[0] = layout.dims[0].with(
      subtract(model.mesh.getValue().timeAxes(), layout.usedAxes()));
  return layout;
}

PlanEntry contextEntry(const Plan &plan) {
  return {"mesh.sep splits the sequence", plan.find({"sep"}),
          PlanEntry::Fetches};
}

LogicalResult shardBatch(Model &model) {
  Axes context = model.plan.sequenceDim ? Axes() : model.plan.find({"sep"});
  auto builder = OpBuilder::atBlockBegin(&model.function.front());
  bool hasSequence = context.empty();
  for (BlockArgument input : inputsWithRows(model)) {
    bool isGiven = model.givenLayout(input).has_value();
    Layout stored = storedInput(model, input, isGiven ? Axes() : context);
    hasSequence |= isGiven || overlaps(stored.shardingAxes(), context);
    if (!isGiven)
      model.annotate(input, kSharding, stored);
    for (const Axis &axis : model.plan.dataAxes())
      PlanEntry{concat("mesh.", model.mesh.getValue().nameOf(axis),
                       " splits the batch"),
                {axis}}
          .attachTo(input);
    contextEntry(model.plan).attachTo(input);
    Layout microBatch = inMicroBatches(model, input, stored);
    if (microBatch == stored)
      continue;
    auto constraint =
        ConstraintOp::create(builder, input.getLoc(), input,
                             ShardingAttr::get(model.mesh, microBatch));
    input.replaceAllUsesExcept(constraint, constraint);
  }
  if (!hasSequence)
    return model.error("mesh.sep splits the sequence, but no input has a dim 1 "
                       "to split; say with sequence_dim where activations have "
                       "the sequence");
  return success();
}

BatchTracker::BatchTracker(const Model &model, const Axes &sequenceAxes)
    : model(model), sequenceAxes(sequenceAxes) {
  func::FuncOp function = model.function;
  for (BlockArgument input : inputsWithRows(model))
    layouts[input] =
        inMicroBatches(model, input, storedInput(model, input, sequenceAxes));
  for (Operation &op : function.front().without_terminator())
    if (llvm::any_of(op.getOperands(),
                     [&](Value operand) { return layouts.contains(operand); }))
      follow(&op);
}

/// Makes up a rule for a composite or a loop, which has none. A dim of an
/// operand is taken to be the same dim of the result if their sizes are equal.
static Rule likeOperands(Operation *op, Value result) {
  Sizes shape = shapeOf(result);
  Rule rule = Rule::elementwise(shape, 0, Rule::Linearity::None);
  for (Value operand : op->getOperands()) {
    Sizes own = shapeOf(operand);
    Rule::TensorMap &tensor = rule.operands.emplace_back();
    for (auto [dim, size] : llvm::enumerate(own))
      tensor.push_back(
          dim < shape.size() && size == shape[dim]
              ? rule.results[0][dim]
              : std::vector{rule.addFactor(size, Rule::Kind::Unsharded)});
  }
  return rule;
}

void BatchTracker::follow(Operation *op) {
  for (OpResult result : op->getResults()) {
    Rule rule = hasRule(op) ? ruleOf(op) : likeOperands(op, result);
    Assignment assignment = rule.unsharded();
    for (auto [operand, tensor] : llvm::zip(op->getOperands(), rule.operands))
      for (Rule::Kind kind : {Rule::Kind::Parallel, Rule::Kind::Mapped})
        rule.tryShard(assignment, tensor, follow(operand), kind);
    layouts[result] = Rule::layoutOf(
        rule.results[hasRule(op) ? result.getResultNumber() : 0], assignment);
  }
}

Layout BatchTracker::follow(Value value) const {
  return layouts.lookup_or(beforeConstraints(value),
                           Layout::replicated(shapeOf(value)));
}

std::optional<Layout> BatchTracker::withSequence(Value value) {
  constexpr size_t kRankOfActivations = 3;
  Layout layout = follow(value);
  std::optional<int64_t> dim = model.plan.sequenceDim;
  if (dim && layouts.contains(beforeConstraints(value)) &&
      layout.dims.size() >= kRankOfActivations) {
    if (*dim >= std::ssize(layout.dims)) {
      tooFewDims = tooFewDims.value_or(layout.dims.size());
      return std::nullopt;
    }
    // A layer may have the batch's rows on that dim, as PyTorch's attention
    // does internally.
    if (subtract(layout.dims[*dim].axes(), sequenceAxes).empty()) {
      layout = layout.without(sequenceAxes);
      layout.dims[*dim] = layout.dims[*dim].with(sequenceAxes);
    }
  }
  if (!subtract(sequenceAxes, layout.shardingAxes()).empty())
    return std::nullopt;
  return layout;
}

LogicalResult BatchTracker::verifySequenceDim() const {
  if (!tooFewDims)
    return success();
  return model.error("sequence_dim is ", *model.plan.sequenceDim,
                     ", but an activation has only ", *tooFewDims, " dims");
}

static Sharding closedWhere(const Layout &layout, const Layout &sharded,
                            const Axes &axes) {
  Sharding sharding = Sharding::of(layout);
  for (auto [dim, own] : llvm::zip(sharding.dims, sharded.dims))
    if (!overlaps(own.axes(), axes))
      dim = {.open = true};
  return sharding;
}

Sharding shardedOver(const Layout &layout, const Axes &axes) {
  return closedWhere(layout, layout, axes);
}

Sharding gatheredOver(const Layout &layout, const Axes &axes) {
  return closedWhere(layout.without(axes), layout, axes);
}

} // namespace distopt
