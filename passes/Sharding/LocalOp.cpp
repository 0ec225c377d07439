#include "LocalOp.h"

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Expr;

namespace distopt {

Expr LocalOp::offsetOf(const Factor &factor) {
  auto type = RankedTensorType::get({}, ops.getI64Type());
  if (factor.axes.empty())
    return Expr::splat(ops, type, 0);
  return {ops, BlockOffsetOp::create(ops, type, factor.size,
                                     AxesAttr::get(meshAttr, factor.axes))};
}

Value LocalOp::fetch(TypedAttr fill) {
  auto found = globals.maps.find(op);
  if (found == globals.maps.end())
    return {};
  const Layout &target = layoutOf(op->getResult(0));
  Value shard;
  for (auto [operand, map] : llvm::zip(op->getOperands(), found->second)) {
    Exchange exchange{layoutOf(operand), target, map};
    Sizes shape = exchange.wantedShape(mesh, at);
    Type type = withShape(operand.getType(), shape);
    if (fill && !shard)
      shard = Expr::splat(ops, type, fill);
    shard = ExchangeOp::create(
        ops, type, operand, ShardingAttr::get(meshAttr, target),
        ShardingAttr::get(meshAttr, exchange.source), target.shape(),
        IndexMapAttr::get(ops.getContext(), map), shard);
  }
  for (auto [dim, map] : llvm::enumerate(found->second.front()))
    if (map.step < 0)
      shard = Expr(ops, shard).reverse(dim);
  return shard;
}

Value LocalOp::globalIndices(Value value, unsigned dim) {
  const DimLayout &layout = layoutOf(value).dims[dim];
  if (layout.isUnsharded())
    return {};
  Factors factors = layout.factors();
  Sizes sizes;
  for (const Factor &factor : factors)
    sizes.push_back(sizeOf(factor));
  std::optional<Expr> indices;
  for (auto [number, factor] : llvm::enumerate(factors)) {
    Expr digit =
        Expr::iota(ops, sizes, number) + offsetOf(factor).broadcast(sizes);
    indices = indices ? *indices * factor.size + digit : digit;
  }
  return indices->reshape({product(sizes)});
}

std::optional<std::pair<Axes, Sizes>> LocalOp::shardStarts(Value value,
                                                           unsigned dim) {
  const DimLayout &layout = layoutOf(value).dims[dim];
  Factors factors = layout.factors();
  if (layout.isUnsharded())
    return {{{}, {0}}};
  if (factors.size() != 1 || overlaps(layout.axes(), mesh.timeAxes()))
    return std::nullopt;
  Sizes starts;
  Size next;
  for (const Coordinates &member : mesh.group(at, factors[0].axes)) {
    starts.push_back(next);
    next += Layout{{layout}}.localShapeOf(mesh, mesh.rankAt(member))[0];
  }
  return {{factors[0].axes, starts}};
}

Value LocalOp::toLocalIndices(Value indices, Value value, unsigned dim) {
  const DimLayout &layout = layoutOf(value).dims[dim];
  Factors factors = layout.factors();
  Expr global(ops, indices);
  if (layout.isUnsharded())
    return global;
  if (factors.size() == 1)
    return global - offsetOf(factors[0]).broadcast(global.shape());

  Expr local = global.like(0), isHeld = global.isIndexBelow(layout.size());
  Size stride = layout.size();
  for (const Factor &factor : factors) {
    stride /= factor.size;
    Expr digit = global / stride % factor.size -
                 offsetOf(factor).broadcast(global.shape());
    local = local * sizeOf(factor) + digit;
    isHeld = isHeld.apply<nn::AndOp>(Value(digit.isIndexBelow(sizeOf(factor))));
  }
  return isHeld.select(local, local.like(-1));
}

} // namespace distopt
