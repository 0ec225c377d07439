// Inlines `sdy.manual_computation`, which is JAX's `shard_map`, as a local
// region.
//
// The manual axes of an operand's sharding become a `dist.to_local`, and its
// free axes a constraint on the shard. For example, with the manual axis "x" of
// size 2, an operand of shape [8, 6] and sharding [{"x", "y"}, {}] enters the
// body as a tensor of shape [4, 6] that is constrained to [{"y"}, {}]. Results
// leave in the opposite order, through `dist.from_local`.

#include "Manual.h"

using namespace mlir;

namespace distopt::stablehlo {

static constexpr StringLiteral kComputation = "sdy.manual_computation";

namespace {

/// The attributes of a manual computation. The mesh is null if it has no ranks.
struct ManualComputation {
  /// Errors are said of `op`, which is the computation or an op in it.
  ParseResult read(ForeignOp op, Operation *computation, const SdyReader &sdy) {
    if (sdy.read(op.op, computation->getAttr("in_shardings"),
                 computation->getOperandTypes(), in) ||
        sdy.read(op.op, computation->getAttr("out_shardings"),
                 computation->getResultTypes(), out))
      return failure();
    for (dist::ShardingAttr sharding :
         llvm::concat<dist::ShardingAttr>(in, out)) {
      if (sharding && manual.mesh && sharding.getMeshAttr() != manual.mesh)
        return op.refuse("needs a manual computation with one mesh");
      if (sharding)
        manual.mesh = sharding.getMeshAttr();
    }
    StringRef text = opaqueText(computation->getAttr("manual_axes"));
    if (!text.consume_front("manual_axes{") || !text.consume_back("}"))
      return op.refuse("needs a manual computation with manual_axes");
    if (!manual.mesh || text.empty())
      return success();
    for (StringRef name : llvm::split(text, ',')) {
      std::optional<Axis> axis = manual.getMesh().find(name.trim(" \""));
      if (!axis)
        return op.refuse("has the manual axis ", name.trim().str(),
                         ", which its mesh lacks");
      if (axis->size > 1)
        manual.axes.push_back(*axis);
    }
    return success();
  }

  Shardings in, out;
  ManualAxes manual;
};

} // namespace

FailureOr<ManualAxes> ManualAxes::around(ForeignOp op, const SdyReader &sdy) {
  // For one device, JAX leaves the manual computation out.
  auto partitions = dyn_cast_if_present<IntegerAttr>(
      dist::getModuleAttr(op.op, "mhlo.num_partitions"));
  if (partitions && partitions.getValue().isOne())
    return ManualAxes{dist::MeshAttr::get(op.op->getContext(), Mesh()), {}};

  ManualAxes all;
  for (Operation *parent = op.op; (parent = parent->getParentOp());) {
    if (parent->getName().getStringRef() != kComputation)
      continue;
    ManualComputation computation;
    if (computation.read(op, parent, sdy))
      return failure();
    const ManualAxes &own = computation.manual;
    if (all.mesh && own.mesh && own.mesh != all.mesh)
      return op.refuse("is in manual computations with different meshes");
    all.mesh = own.mesh ? own.mesh : all.mesh;
    llvm::append_range(all.axes, subtract(own.axes, all.axes));
  }
  if (!all.mesh)
    return op.refuse(
        "is supported only in an sdy.manual_computation on a mesh");
  std::ranges::sort(all.axes);
  return all;
}

static int64_t numShards(const DimSharding &dim) {
  return sizeOf(dim.factors[0].axes);
}

FailureOr<Expr> ManualAxes::toLocal(ForeignOp op, Expr global,
                                    const Sharding &sharding) const {
  Sizes shape = global.shape();
  for (auto [size, dim] : llvm::zip(shape, sharding.dims)) {
    if (op.converters.ties.require({size % numShards(dim)}, {0}))
      return failure();
    if (size % numShards(dim) != 0)
      return op.refuse("cannot split a dim of ", size, " into ", numShards(dim),
                       " equal shards");
    size /= numShards(dim);
  }
  if (sharding == Sharding::unsharded(shape.size(), /*open=*/false))
    return global;
  return op.create<dist::ToLocalOp>(dist::withShape(global.type(), shape),
                                    global,
                                    dist::ShardingAttr::get(mesh, sharding));
}

FailureOr<Expr> ManualAxes::fromLocal(ForeignOp op, Expr local,
                                      const Sharding &sharding,
                                      const Axes &equal) const {
  Sizes shape = local.shape();
  for (auto [size, dim] : llvm::zip(shape, sharding.dims)) {
    size *= numShards(dim);
    if (size == INT64_MAX)
      return op.refuse("has shards that are too large");
  }
  if (equal.empty() &&
      sharding == Sharding::unsharded(shape.size(), /*open=*/false))
    return local;
  return op.create<dist::FromLocalOp>(
      dist::withShape(local.type(), shape), local,
      dist::ShardingAttr::get(mesh, sharding),
      equal.empty() ? dist::AxesAttr() : dist::AxesAttr::get(mesh, equal));
}

namespace {

/// The sharding of an operand or a result of a manual computation, in two
/// parts. The manual axes shard the global tensor, and the free axes then shard
/// what the body sees.
class Boundary {
public:
  Boundary(ForeignOp op, const ManualAxes &manual)
      : op(op), manual(manual), unused(manual.axes) {}

  /// Separates the two parts, for a tensor like `x`.
  ParseResult read(const Sharding &sharding, Expr x) {
    manualPart = Sharding::unsharded(sharding.dims.size(), /*open=*/false);
    freePart = sharding;
    for (auto [own, rest] : llvm::zip(manualPart.dims, freePart.dims)) {
      Axes &free = rest.factors[0].axes;
      std::erase_if(free, [](const Axis &axis) { return axis.size == 1; });
      if (rest.factors.size() > 1 ||
          !std::ranges::is_partitioned(
              free, [&](const Axis &axis) { return isManual(axis); }))
        return op.refuse("needs the manual axes of a dim before the free ones");
      own.factors[0].axes = takeManual(free);
    }
    manualPart.partial = takeManual(freePart.partial);
    if (std::ssize(sharding.dims) != x.rank())
      return op.refuse("has a sharding of ", sharding.dims.size(),
                       " dims for a tensor of ", x.rank());
    return success();
  }

  FailureOr<Expr> enter(Expr global) const {
    FailureOr<Expr> local = manual.toLocal(op, global, manualPart);
    if (failed(local))
      return failure();
    return constrain(*local);
  }
  FailureOr<Expr> leave(Expr local) const {
    return manual.fromLocal(op, constrain(local), manualPart, unused);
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

  Expr constrain(Expr local) const {
    return hasFree ? local.apply<dist::ConstraintOp>(
                         dist::ShardingAttr::get(manual.mesh, freePart))
                   : local;
  }

  ForeignOp op;
  const ManualAxes &manual;
  Sharding manualPart, freePart;
  /// The manual axes along which all shards are the same.
  Axes unused;
  bool hasFree = false;
};

/// Takes each value into or out of the computation, as `way` says.
ParseResult cross(ForeignOp op, const ManualAxes &manual, Values &values,
                  const Shardings &shardings,
                  FailureOr<Expr> (Boundary::*way)(Expr) const) {
  for (auto [value, sharding] : llvm::zip(values, shardings)) {
    if (!sharding && !manual.axes.empty())
      return op.refuse(
          "needs a sharding on its mesh for each operand and result");
    if (!sharding)
      continue;
    Boundary boundary(op, manual);
    if (boundary.read(sharding.getValue(), {op.builder, value}))
      return failure();
    FailureOr<Expr> crossed = (boundary.*way)({op.builder, value});
    if (failed(crossed))
      return failure();
    value = *crossed;
  }
  return success();
}

FailureOr<Values> inlineComputation(ForeignOp op, const SdyReader &sdy) {
  ManualComputation computation;
  Values values(op.op->getOperands());
  if (computation.read(op, op.op, sdy) ||
      cross(op, computation.manual, values, computation.in, &Boundary::enter) ||
      op.requireRegion(0, ValueRange(values).getTypes()))
    return failure();
  values = op.inlineRegion(0, values);
  if (cross(op, computation.manual, values, computation.out, &Boundary::leave))
    return failure();
  return values;
}

} // namespace

ParseResult enterManualComputation(ForeignOp op, const SdyReader &sdy) {
  ManualComputation computation;
  if (op.op->getNumRegions() != 1 ||
      llvm::none_of(op.op->getRegion(0).getArgumentTypes(),
                    dist::hasUnnamedDim))
    return success();
  // What is built here only gives its types.
  Block scratch;
  OpBuilder::InsertionGuard guard(op.builder);
  op.builder.setInsertionPointToEnd(&scratch);
  Values values(op.op->getOperands());
  if (computation.read(op, op.op, sdy) ||
      cross(op, computation.manual, values, computation.in, &Boundary::enter))
    return failure();
  for (auto [argument, local] :
       llvm::zip(op.op->getRegion(0).getArguments(), values))
    if (succeeded(verifyCompatibleShape(argument.getType(), local.getType())))
      argument.setType(
          dist::withShape(argument.getType(), dist::shapeOf(local)));
  return success();
}

void addManualConverters(Converters &converters, const SdyReader &sdy) {
  converters.add(kComputation, 0,
                 [&sdy](ForeignOp op) { return inlineComputation(op, sdy); });
}

} // namespace distopt::stablehlo
