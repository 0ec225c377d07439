// `to_local` and `from_local`, which are each other's mirror image.

#include "distopt/Dist/Annotations.h"
#include "distopt/Support/Error.h"

using namespace mlir;

namespace distopt::dist {

/// From the sharding as it is written, since an empty dim's layout has no cuts.
static Axes axesOf(ShardingAttr blocks) {
  Axes axes = blocks.getValue().partial;
  for (const DimSharding &dim : blocks.getValue().dims)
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
static LogicalResult verifyBlocks(Op op, Value whole, Value block) {
  const Sharding &blocks = op.getBlocks().getValue();
  const Mesh &mesh = op.getBlocks().getMeshAttr().getValue();
  for (const std::optional<std::string> &why :
       {blocks.whyUnfitFor(shapeOf(whole)),
        Sharding{{}, op.getLocalAxes()}.whyInvalid(mesh)})
    if (why)
      return op.emitOpError() << *why;
  if (llvm::is_contained(shapeOf(whole), kDynamic))
    return op.emitOpError("needs a static shape");
  if (!blocks.isClosed() || overlaps(op.getLocalAxes(), mesh.timeAxes()))
    return op.emitOpError("needs a closed sharding, without the time axis");
  const Layout &layout = layoutOf(op.getBlocks(), whole.getType());
  if (!layout.partial.empty() && layout.reduction == Reduction::Sum &&
      getElementTypeOrSelf(whole).isInteger(1))
    return op.emitOpError("cannot add elements of i1; use max or min");
  for (const DimLayout &dim : layout.dims)
    for (const Factor &digit : dim.digits())
      if (!digit.axes.empty() && !digit.isExact())
        return op.emitOpError("needs blocks of one shape, but a dim of ")
               << dim.size() << " does not divide by " << sizeOf(dim.axes());
  Shape expected = layout.localShape(mesh, Coordinates(mesh.axes.size(), 0));
  if (shapeOf(block) != expected)
    return op.emitOpError("has blocks of shape ")
           << toString(expected) << ", not " << toString(shapeOf(block));
  return success();
}

LogicalResult ToLocalOp::verify() {
  return verifyBlocks(*this, getInput(), getResult());
}

LogicalResult FromLocalOp::verify() {
  return verifyBlocks(*this, getResult(), getInput());
}

/// The digits that the op cuts are given, and a block is made of the others.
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

// The gradient of pieces is copies, and that of copies is pieces.

static ShardingAttr withPieces(ShardingAttr blocks, AxesAttr pieces) {
  return ShardingAttr::get(
      blocks.getMeshAttr(),
      Sharding{blocks.getValue().dims, pieces ? pieces.getValue() : Axes()});
}

static LogicalResult requireSum(Operation *op, const Sharding &shards) {
  if (shards.partial.empty() || shards.reduction == Reduction::Sum)
    return success();
  return op->emitOpError(
      "has no gradient where its pieces combine by max or min");
}

LogicalResult ToLocalOp::verifyDifferentiable(unsigned) {
  return requireSum(*this, getBlocks().getValue());
}

LogicalResult FromLocalOp::verifyDifferentiable(unsigned) {
  return requireSum(*this, getBlocks().getValue());
}

Value ToLocalOp::buildGradient(ImplicitLocOpBuilder &builder, unsigned,
                               Value gradient) {
  const Axes &pieces = getBlocks().getValue().partial;
  return FromLocalOp::create(
      builder, getInput().getType(), gradient, withPieces(getBlocks(), {}),
      pieces.empty() ? AxesAttr()
                     : AxesAttr::get(getBlocks().getMeshAttr(), pieces));
}

Value FromLocalOp::buildGradient(ImplicitLocOpBuilder &builder, unsigned,
                                 Value gradient) {
  return ToLocalOp::create(builder, getInput().getType(), gradient,
                           withPieces(getBlocks(), getEqualAttr()));
}

} // namespace distopt::dist
