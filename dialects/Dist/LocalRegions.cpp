// The verifiers, rules and gradients of `dist.to_local` and `dist.from_local`,
// which begin and end a local region and are each other's mirror image.
//
// The rule of `to_local` splits each dim into the factors that the op's
// sharding gives to axes, and the factors that are left for the shard. On a
// mesh with dp = 2:
//
//   dist.to_local %x as <#mesh, [{dp}, {}]>
//       : tensor<8x6xf32> -> tensor<4x6xf32>
//   ([a * b, c]) -> ([b, c]) {a = 2 given over {dp}, b = 4, c = 6}
//
// Other axes may still shard b and c. The operand and the result have the same
// elements on each rank, so partitioning removes the op.

#include "distopt/Dist/Annotations.h"
#include "distopt/Support/Error.h"

using namespace mlir;

namespace distopt::dist {

/// Reads the axes from the sharding and not from its layout, since the layout
/// of an empty dim has no axes.
static Axes axesOf(ShardingAttr sharding) {
  Axes axes = sharding.getValue().partial;
  for (const DimSharding &dim : sharding.getValue().dims)
    for (const Factor &factor : dim.factors)
      llvm::append_range(axes, factor.axes);
  return axes;
}

Axes ToLocalOp::getLocalAxes() { return axesOf(getBlocks()); }

Axes FromLocalOp::getLocalAxes() {
  Axes axes = axesOf(getBlocks());
  if (AxesAttr equal = getEqualAttr())
    llvm::append_range(axes, equal.getValue());
  return axes;
}

template <typename Op>
static LogicalResult verifyShards(Op op, Value global, Value local) {
  const Sharding &sharding = op.getBlocks().getValue();
  const Mesh &mesh = op.getBlocks().getMeshAttr().getValue();
  for (const std::optional<std::string> &why :
       {sharding.whyUnfitFor(shapeOf(global)),
        Sharding{{}, op.getLocalAxes()}.whyInvalid(mesh)})
    if (why)
      return op.emitOpError() << *why;

  if (!sharding.isClosed() || overlaps(op.getLocalAxes(), mesh.timeAxes()))
    return op.emitOpError("needs a closed sharding, without the time axis");
  // Dynamic dims are related when they are named.
  if (llvm::any_of(shapeOf(global),
                   [&](Size size) { return isDynamic(op, size); })) {
    if (shapeOf(local).size() != shapeOf(global).size())
      return op.emitOpError("needs shards of its tensor's rank");
    return success();
  }
  const Layout &layout = layoutOf(op.getBlocks(), global.getType());
  if (!layout.partial.empty() && layout.reduction == Reduction::Sum &&
      getElementTypeOrSelf(global).isInteger(1))
    return op.emitOpError("cannot add elements of i1; use max or min");
  for (const DimLayout &dim : layout.dims)
    for (const Factor &digit : dim.digits())
      if (!digit.axes.empty() && !digit.isExact())
        return op.emitOpError("needs shards of one shape, but a dim of ")
               << dim.size() << " does not divide by " << sizeOf(dim.axes());
  Sizes expected = layout.localShape(mesh, Coordinates(mesh.axes.size(), 0));
  if (shapeOf(local) != expected)
    return op.emitOpError("has shards of shape ")
           << toString(expected) << ", not " << toString(shapeOf(local));
  return success();
}

LogicalResult ToLocalOp::verify() {
  return verifyShards(*this, getInput(), getResult());
}

LogicalResult FromLocalOp::verify() {
  return verifyShards(*this, getResult(), getInput());
}

/// The digits that the op shards become given factors, and the local tensor is
/// made of the other digits.
static Rule toLocalRule(const Layout &layout, const Axes &axes) {
  Rule rule{.operands = {{}},
            .results = {{}},
            .partialIn = layout.partial,
            .reduction = layout.reduction};
  for (const DimLayout &dim : layout.dims) {
    std::vector<int> &all = rule.operands[0].emplace_back();
    std::vector<int> &kept = rule.results[0].emplace_back();
    for (const Factor &digit : dim.digits()) {
      all.push_back(rule.addFactor(digit.size,
                                   digit.axes.empty() ? Rule::Kind::Parallel
                                                      : Rule::Kind::Given,
                                   digit.axes));
      if (digit.axes.empty())
        kept.push_back(all.back());
    }
  }
  rule.reserve(axes);
  return rule;
}

Rule ToLocalOp::getRule() {
  return toLocalRule(layoutOf(getBlocks(), getInput().getType()),
                     getLocalAxes());
}

Rule FromLocalOp::getRule() {
  Rule rule = toLocalRule(layoutOf(getBlocks(), getType()), getLocalAxes());
  std::swap(rule.operands, rule.results);
  std::swap(rule.partialIn, rule.partialOut);
  return rule;
}

void ToLocalOp::localize(LocalContext &context) { context.replace(getInput()); }

void FromLocalOp::localize(LocalContext &context) {
  context.replace(getInput());
}

// The gradient of a partial sum is replicated, and the gradient of a replicated
// value is a partial sum.

static ShardingAttr withPartialAxes(ShardingAttr sharding, AxesAttr partial) {
  return ShardingAttr::get(sharding.getMeshAttr(),
                           Sharding{sharding.getValue().dims,
                                    partial ? partial.getValue() : Axes()});
}

static LogicalResult requireSum(Operation *op, const Sharding &shards) {
  if (shards.partial.empty() || shards.reduction == Reduction::Sum)
    return success();
  return op->emitOpError(
      "has no gradient where its partial values combine by max or min");
}

LogicalResult ToLocalOp::verifyDifferentiable(unsigned) {
  return requireSum(*this, getBlocks().getValue());
}

LogicalResult FromLocalOp::verifyDifferentiable(unsigned) {
  return requireSum(*this, getBlocks().getValue());
}

Value ToLocalOp::buildGradient(ImplicitLocOpBuilder &builder, unsigned,
                               Value gradient) {
  const Axes &partial = getBlocks().getValue().partial;
  return FromLocalOp::create(
      builder, getInput().getType(), gradient, withPartialAxes(getBlocks(), {}),
      partial.empty() ? AxesAttr()
                      : AxesAttr::get(getBlocks().getMeshAttr(), partial));
}

Value FromLocalOp::buildGradient(ImplicitLocOpBuilder &builder, unsigned,
                                 Value gradient) {
  return ToLocalOp::create(builder, getInput().getType(), gradient,
                           withPartialAxes(getBlocks(), getEqualAttr()));
}

} // namespace distopt::dist
