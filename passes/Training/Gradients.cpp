#include "Gradients.h"

#include "distopt/NN/ElementTypes.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Expr;

namespace distopt {

ShardingAttr stateShardingOf(const TensorAttrs &parameter) {
  auto own = parameter.get<ShardingAttr>(kStateSharding);
  return own ? own : parameter.sharding();
}

Expr isolate(Expr value, ShardingAttr sharding) {
  if (!sharding || !sharding.getValue().isClosed() ||
      sharding.getMeshAttr().getValue().numRanks() == 1)
    return value;
  return value.apply<ConstraintOp>(sharding, /*pinned=*/false,
                                   /*isolated=*/true);
}

static Expr convertPartials(Expr value, Type element) {
  if (!element || element == value.elementType())
    return value;
  return value.with(nn::ConvertPiecesOp::create(
      value.getBuilder(), value.type().clone(element), value));
}

SmallVector<BlockArgument> withAccumulation(func::FuncOp function,
                                            StringRef kind) {
  return llvm::filter_to_vector(
      function.getArguments(), [&](BlockArgument argument) {
        auto own = TensorAttrs(argument).get<StringAttr>(kAccumulation);
        return own && own.getValue() == kind;
      });
}

Expr scaled(Expr tensor, Value factor) {
  return tensor * tensor.with(factor)
                      .convert(tensor.elementType())
                      .broadcast(tensor.shape());
}

Gradients::Gradients(func::FuncOp function, ImplicitLocOpBuilder &builder,
                     Value lossScale)
    : builder(builder) {
  if (lossScale)
    unscaling = 1 / Expr(builder, lossScale);
  if (Attribute type = getModuleAttr(function, nn::kReductionType))
    reductionType = cast<TypeAttr>(type).getValue();
  for (unsigned number = 0; number < function.getNumArguments(); ++number)
    if (Attribute parameter = function.getArgAttr(number, kGradientOf))
      accumulators[parameter] = function.getArgument(number);
  int64_t chunk = 0;
  for (Operation &op : function.front()) {
    if (auto split = dyn_cast<SplitPointOp>(op))
      chunk += split.getBackward() ? -1 : 1;
    chunks[&op] = chunk;
  }
}

bool Gradients::spansChunks(Value gradient) const {
  auto sum = gradient.getDefiningOp<nn::AddOp>();
  return sum && getPlace(gradient) &&
         getPlace(gradient).getPhase() == Phase::WeightGradient &&
         llvm::any_of(sum->getOperands(), [&](Value term) {
           return chunkOf(term) != chunkOf(sum) || spansChunks(term);
         });
}

Expr Gradients::reduce(const TensorAttrs &parameter, Value gradient) {
  auto early = parameter.get<ShardingAttr>(kGradientSharding),
       late = stateShardingOf(parameter);
  // Each stage shards its own term of a tied weight's gradient.
  if (late && spansChunks(gradient)) {
    auto sum = gradient.getDefiningOp<nn::AddOp>();
    Expr first = reduce(parameter, sum.getLhs());
    return first + reduce(parameter, sum.getRhs());
  }
  Type own = getElementTypeOrSelf(gradient);
  if (Operation *source = gradient.getDefiningOp();
      early && source && !source->hasTrait<OpTrait::ConstantLike>()) {
    InheritingBuilder inPlace(source);
    inPlace.setInsertionPointAfter(source);
    inPlace.setLoc(builder.getLoc());
    inPlace.setPlace(phaseOnly(source->getContext(), Phase::WeightGradient));
    gradient = convertPartials(
        isolate(convertPartials({inPlace, gradient}, reductionType), early),
        own);
  }
  return isolate(convertPartials({builder, gradient}, reductionType), late);
}

Expr Gradients::sum(BlockArgument parameter, Value gradient) {
  if (!entries.contains(parameter)) {
    builder.setLoc(parameter.getLoc());
    Expr total = reduce(TensorAttrs(parameter), gradient)
                     .convert(nn::computeType(getElementTypeOrSelf(gradient)));
    if (unscaling)
      total = scaled(total, unscaling);
    Value earlier =
        accumulators.lookup(TensorAttrs(parameter).get<StringAttr>(kName));
    entries[parameter] = {earlier ? total.with(earlier) + total : total,
                          chunkOf(gradient),
                          !earlier && matchPattern(gradient, m_AnyZeroFloat())};
  }
  return {builder, entries[parameter].gradient};
}

Expr Gradients::norm() const {
  // The squares that are on one stage, and partial over the same axes, are
  // added up first. So a few scalars cross the network, and not one for each
  // tensor.
  std::map<std::tuple<int64_t, Axes, unsigned>, Value> sums;
  for (const auto &[parameter, entry] : entries) {
    if (entry.isZero)
      continue;
    TensorAttrs attrs(cast<BlockArgument>(parameter));
    Axes axes;
    if (ShardingAttr sharding = stateShardingOf(attrs))
      axes = sharding.getValue().layout(shapeOf(parameter)).shardingAxes();
    llvm::sort(axes);
    Expr gradient(builder, entry.gradient);
    Expr squares =
        (gradient * gradient).sum(nn::otherDims(gradient.rank(), {}));
    Value &sum = sums[{entry.chunk, axes,
                       gradient.elementType().getIntOrFloatBitWidth()}];
    sum = sum ? squares.with(sum) + squares : squares;
  }
  Type wide = builder.getF64Type();
  Expr total = Expr::splat(builder, RankedTensorType::get({}, wide), 0);
  for (Value sum : llvm::make_second_range(sums))
    total = total + total.with(sum).convert(wide);
  return total.apply<nn::SqrtOp>();
}

} // namespace distopt
