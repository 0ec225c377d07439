// A manual computation is inlined as a local region.

#include "Manual.h"

using namespace mlir;
using distopt::nn::Expr;

namespace distopt {

static constexpr StringLiteral kComputation = "sdy.manual_computation";

static SmallVector<dist::ShardingAttr> inShardings(Operation *op,
                                                   const SdyReader &sdy) {
  return sdy.read(op->getAttr("in_shardings"), op->getOperandTypes());
}

static SmallVector<dist::ShardingAttr> outShardings(Operation *op,
                                                    const SdyReader &sdy) {
  return sdy.read(op->getAttr("out_shardings"), op->getResultTypes());
}

ManualAxes ManualAxes::of(Operation *computation, const SdyReader &sdy) {
  ManualAxes manual;
  for (dist::ShardingAttr sharding : llvm::concat<dist::ShardingAttr>(
           inShardings(computation, sdy), outShardings(computation, sdy))) {
    if (sharding && manual.mesh && sharding.getMeshAttr() != manual.mesh)
      throw Error("needs a manual computation with one mesh");
    if (sharding)
      manual.mesh = sharding.getMeshAttr();
  }
  StringRef text = opaqueText(computation->getAttr("manual_axes"));
  if (!text.consume_front("manual_axes{") || !text.consume_back("}"))
    throw Error("needs a manual computation with manual_axes");
  if (!manual.mesh || text.empty())
    return manual;
  for (StringRef name : llvm::split(text, ',')) {
    std::optional<Axis> axis = manual.getMesh().find(name.trim(" \""));
    if (!axis)
      throw Error("has the manual axis ", name.trim().str(),
                  ", which its mesh lacks");
    if (axis->size > 1)
      manual.axes.push_back(*axis);
  }
  return manual;
}

ManualAxes ManualAxes::around(Operation *op, const SdyReader &sdy) {
  // For one device, JAX leaves the manual computation out.
  auto partitions = dyn_cast_if_present<IntegerAttr>(
      dist::getModuleAttr(op, "mhlo.num_partitions"));
  if (partitions && partitions.getValue().isOne())
    return {dist::MeshAttr::get(op->getContext(), Mesh()), {}};

  ManualAxes all;
  while ((op = op->getParentOp())) {
    if (op->getName().getStringRef() != kComputation)
      continue;
    ManualAxes own = of(op, sdy);
    if (all.mesh && own.mesh && own.mesh != all.mesh)
      throw Error("is in manual computations with different meshes");
    all.mesh = own.mesh ? own.mesh : all.mesh;
    llvm::append_range(all.axes, subtract(own.axes, all.axes));
  }
  if (!all.mesh)
    throw Error("is supported only in an sdy.manual_computation on a mesh");
  std::ranges::sort(all.axes);
  return all;
}

/// Into how many blocks each dim is cut.
static Shape countBlocks(const Sharding &blocks, Expr tensor) {
  if (std::ssize(blocks.dims) != tensor.rank())
    throw Error("has a sharding of ", blocks.dims.size(),
                " dims for a tensor of ", tensor.rank());
  Shape counts;
  for (const DimSharding &dim : blocks.dims)
    counts.push_back(sizeOf(dim.factors[0].axes));
  return counts;
}

Expr ManualAxes::toLocal(Expr whole, const Sharding &blocks) const {
  Shape shape = whole.shape();
  for (auto [size, count] : llvm::zip(shape, countBlocks(blocks, whole))) {
    if (size % count != 0)
      throw Error("cannot cut a dim of ", size, " into ", count,
                  " equal blocks");
    size /= count;
  }
  if (blocks == Sharding::unsharded(shape.size(), /*open=*/false))
    return whole;
  return whole.with(
      dist::ToLocalOp::create(whole.getBuilder(), whole.type().clone(shape),
                              whole, dist::ShardingAttr::get(mesh, blocks)));
}

Expr ManualAxes::fromLocal(Expr block, const Sharding &blocks,
                           const Axes &equal) const {
  Shape shape = block.shape();
  for (auto [size, count] : llvm::zip(shape, countBlocks(blocks, block)))
    if (llvm::MulOverflow(size, count, size))
      throw Error("has blocks that are too large");
  if (equal.empty() &&
      blocks == Sharding::unsharded(shape.size(), /*open=*/false))
    return block;
  return block.with(dist::FromLocalOp::create(
      block.getBuilder(), block.type().clone(shape), block,
      dist::ShardingAttr::get(mesh, blocks),
      equal.empty() ? dist::AxesAttr() : dist::AxesAttr::get(mesh, equal)));
}

namespace {

/// A sharding at the edge of a manual computation, in two steps: the manual
/// axes cut the tensor into blocks, and the free ones then cut each block.
class Edge {
public:
  Edge(dist::ShardingAttr sharding, const ManualAxes &manual)
      : manual(manual),
        blocks(Sharding::unsharded(sharding.getValue().dims.size(),
                                   /*open=*/false)),
        within(sharding.getValue()), unused(manual.axes) {
    for (auto [own, rest] : llvm::zip(blocks.dims, within.dims)) {
      Axes &free = rest.factors[0].axes;
      std::erase_if(free, [](const Axis &axis) { return axis.size == 1; });
      if (rest.factors.size() > 1 ||
          !std::ranges::is_partitioned(
              free, [&](const Axis &axis) { return isManual(axis); }))
        throw Error("needs the manual axes of a dim before the free ones");
      own.factors[0].axes = takeManual(free);
    }
    blocks.partial = takeManual(within.partial);
  }

  Value enter(Expr whole) const {
    return constrain(manual.toLocal(whole, blocks));
  }
  Value leave(Expr block) const {
    return manual.fromLocal(constrain(block), blocks, unused);
  }

private:
  bool isManual(const Axis &axis) const { return overlaps(manual.axes, axis); }

  Axes takeManual(Axes &axes) {
    Axes taken;
    llvm::copy_if(axes, std::back_inserter(taken),
                  [&](const Axis &axis) { return isManual(axis); });
    axes = subtract(axes, taken);
    unused = subtract(unused, taken);
    hasFree |= !axes.empty();
    return taken;
  }

  Expr constrain(Expr block) const {
    return hasFree ? block.apply<dist::ConstraintOp>(
                         dist::ShardingAttr::get(manual.mesh, within))
                   : block;
  }

  const ManualAxes &manual;
  Sharding blocks, within;
  /// The manual axes along which all blocks are the same.
  Axes unused;
  bool hasFree = false;
};

SmallVector<Value, 1> inlineComputation(ForeignOp op, const SdyReader &sdy) {
  ManualAxes manual = ManualAxes::of(op.op, sdy);
  auto cross = [&](ValueRange values, ArrayRef<dist::ShardingAttr> shardings,
                   Value (Edge::*way)(Expr) const) {
    SmallVector<Value, 1> crossed(values);
    for (auto [value, sharding] : llvm::zip(crossed, shardings)) {
      if (!sharding && !manual.axes.empty())
        throw Error("needs a sharding on its mesh for each operand and result");
      if (sharding)
        value = (Edge(sharding, manual).*way)({op.builder, value});
    }
    return crossed;
  };
  SmallVector<Value, 1> blocks =
      cross(op.op->getOperands(), inShardings(op.op, sdy), &Edge::enter);
  Block &body = op.region(0, ValueRange(blocks).getTypes());
  return cross(op.inlineRegion(body, blocks), outShardings(op.op, sdy),
               &Edge::leave);
}

} // namespace

void addManualConverters(Converters &converters, const SdyReader &sdy) {
  converters[kComputation] = [&sdy](ForeignOp op) {
    return inlineComputation(op, sdy);
  };
}

} // namespace distopt
