// `dist-lower-reshard` replaces each `dist.reshard` by the transforms that
// `planReshard` finds for it. A change of stage becomes a `dist.transfer`, and
// leaving the micro-batches becomes a `dist.accumulate`. For example, from [8],
// partial over x and y, to [8{x}]:
//
//   dist.reduce_scatter over {x}     gives [8{x}], partial over y
//   dist.all_reduce over {y}         gives [8{x}]

#include "distopt/Sharding/Reshard.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_LOWERRESHARD
#include "distopt/Passes/Passes.h.inc"

namespace {

Value buildTransform(ImplicitLocOpBuilder &builder, Value input,
                     const ReshardTransform &transform) {
  using Kind = ReshardTransform::Kind;
  ShardingAttr source = getSharding(input);
  auto sharding = ShardingAttr::get(source.getMeshAttr(), transform.result);
  auto axes = AxesAttr::get(source.getMeshAttr(), transform.axes);
  Reduction reduction = source.getValue().reduction;
  Type type = input.getType();
  switch (transform.kind) {
  case Kind::LocalSlice:
    return LocalSliceOp::create(builder, type, input, sharding);
  case Kind::MakePartial:
    return MakePartialOp::create(builder, type, input, sharding);
  case Kind::AllReduce:
    return AllReduceOp::create(builder, type, input, sharding, axes, reduction);
  case Kind::ReduceScatter:
    return ReduceScatterOp::create(builder, type, input, sharding, axes,
                                   reduction);
  case Kind::AllGather:
    return AllGatherOp::create(builder, type, input, sharding, axes);
  case Kind::AllToAll:
    return AllToAllOp::create(builder, type, input, sharding, axes);
  case Kind::Exchange:
    break;
  }
  return ExchangeOp::create(builder, type, input, source, sharding,
                            shapeOf(input));
}

FailureOr<Value> lower(ReshardOp op,
                       Memo<std::vector<ReshardTransform>> &plans) {
  InheritingBuilder builder(op);
  builder.inherit(kConflicts, op);
  Value value = op.getInput();
  PlaceAttr from = getPlace(value), to = getPlace(op.getOperation());
  const Layout &source = getLayout(value), &target = getLayout(op.getResult());
  Axes time = getMesh(op).getValue().timeAxes();

  if (from.isRepeated() && !to.isRepeated() && !time.empty()) {
    if (target != source.without(time) ||
        target.shardingAxes() != subtract(source.shardingAxes(), time))
      return op.emitError("where micro-batches are uneven, the time axis must "
                          "be the last to shard its dim");
    return Value(AccumulateOp::create(builder, value.getType(), value,
                                      op.getSharding(), /*sofar=*/Value()));
  }
  if (!source.only(time).usedAxes().empty() &&
      source.only(time) != target.only(time))
    return op.emitError("this would move data between micro-batches");

  SmallVector<int64_t> lacking;
  std::ranges::set_difference(to.getStages(), from.getStages(),
                              std::back_inserter(lacking));
  if (!lacking.empty())
    value = TransferOp::create(builder, value, getSharding(value),
                               from.getStages().front(), lacking);
  for (const ReshardTransform &transform : plans.get(
           {&source, &target}, [&] { return planReshard(source, target); }))
    value = buildTransform(builder, value, transform);
  return value;
}

struct LowerReshardPass : ModulePass<impl::LowerReshardBase<LowerReshardPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Resharded);
    if (failed(function))
      return failure();
    Memo<std::vector<ReshardTransform>> plans;
    for (Operation *op : opsIn(*function)) {
      if (!isa<ReshardOp>(op))
        continue;
      FailureOr<Value> lowered = lower(cast<ReshardOp>(op), plans);
      if (failed(lowered))
        return failure();
      op->getResult(0).replaceAllUsesWith(*lowered);
      op->erase();
    }
    return success();
  }
};

} // namespace
} // namespace distopt
