// Converts the collectives in a manual computation.
//
// A collective becomes a `dist.from_local`, which says how the ranks' values
// make up one global tensor, and a `dist.to_local`, which says what each rank
// takes of that tensor. The communication is left to resharding. For example, a
// reduce-scatter of dim 0 along "x" is a `from_local` of values that are
// partial over "x", and then a `to_local` with the sharding [{"x"}].

#include "Manual.h"
#include "RankGroups.h"
#include "passes/Import/Stablehlo/Foreign/Body.h"

#include "mlir/IR/Matchers.h"

#include <set>

using namespace mlir;

namespace distopt::stablehlo {
namespace {

Sharding shardedAlong(int64_t rank, int64_t dim, const Axes &axes) {
  Sharding sharding = Sharding::unsharded(rank, /*open=*/false);
  sharding.dims[dim].factors[0].axes = axes;
  return sharding;
}

Sizes inserted(Sizes shape, int64_t dim, int64_t size) {
  shape.insert(shape.begin() + dim, size);
  return shape;
}

/// If the only use of `op` is an op of that name with a positive constant on
/// its right, moves `op` on to that user and returns the constant.
std::optional<int64_t> followUse(Operation *&op, StringRef name) {
  Operation *user = op->hasOneUse() ? *op->user_begin() : nullptr;
  APInt number;
  if (!user || user->getName().stripDialect() != name ||
      user->getNumOperands() != 2 ||
      !matchPattern(user->getOperand(1), m_ConstantInt(&number)) ||
      !number.isStrictlyPositive())
    return std::nullopt;
  op = user;
  return number.getSExtValue();
}

class Collective {
public:
  Collective(ForeignOp op, const ManualAxes &manual)
      : op(op), manual(manual), mesh(manual.getMesh()) {}

  FailureOr<Expr> allReduce(Expr x) const {
    Axes axes;
    if (readGroupAxes(axes, /*isOrdered=*/false))
      return failure();
    return reduceOver(x, axes);
  }

  FailureOr<Expr> reduceScatter(Expr x) const {
    Axes axes;
    int64_t dim = 0;
    if (readGroupAxes(axes) || op.readDim("scatter_dimension", x.rank(), dim))
      return failure();
    FailureOr<Expr> total = reduceOver(x, axes);
    if (failed(total))
      return failure();
    return takeShard(*total, dim, axes);
  }

  FailureOr<Expr> allGather(Expr x) const {
    Axes axes;
    int64_t dim = 0;
    if (readGroupAxes(axes) || op.readDim("all_gather_dim", x.rank(), dim))
      return failure();
    return joinShards(x, dim, axes);
  }

  FailureOr<Expr> allToAll(Expr x) const {
    Axes axes;
    int64_t joined = 0, split = 0;
    if (readGroupAxes(axes) ||
        op.readDim("concat_dimension", x.rank(), joined) ||
        op.readDim("split_dimension", x.rank(), split))
      return failure();
    // Within one dim, the senders get a dim of their own for the time being.
    bool isOneDim = joined == split;
    FailureOr<Expr> moved = joinShards(
        isOneDim ? x.reshape(inserted(x.shape(), split, 1)) : x, joined, axes);
    if (succeeded(moved))
      moved = takeShard(*moved, isOneDim ? split + 1 : split, axes);
    if (succeeded(moved) && isOneDim)
      return moved->reshape(x.shape());
    return moved;
  }

  FailureOr<Expr> permute(Expr x) const {
    std::vector<RankGroup> pairs;
    if (readGroups("source_target_pairs", pairs))
      return failure();
    return route(x, pairs);
  }

  FailureOr<Expr> broadcast(Expr x) const {
    std::vector<RankGroup> groups, pairs;
    if (readGroups("replica_groups", groups))
      return failure();
    for (const RankGroup &group : groups)
      for (const Coordinates &member : group)
        pairs.push_back({group[0], member});
    return route(x, pairs);
  }

  /// Along free axes, the code runs as one program, with the first rank's id.
  FailureOr<Expr> partitionId() const {
    Axes axes = axesThatMatter();
    SmallVector<int32_t> ids;
    for (const Coordinates &at :
         mesh.group(Coordinates(mesh.axes.size(), 0), axes))
      ids.push_back(static_cast<int32_t>(mesh.rankAt(at)));
    Expr table = op.create<nn::ConstantOp>(op.builder.getI32TensorAttr(ids));
    return ownRow(table, axes, {});
  }

private:
  FailureOr<Expr> joinShards(Expr local, int64_t dim, const Axes &axes) const {
    return manual.fromLocal(op, local, shardedAlong(local.rank(), dim, axes));
  }
  FailureOr<Expr> takeShard(Expr global, int64_t dim, const Axes &axes) const {
    return manual.toLocal(op, global, shardedAlong(global.rank(), dim, axes));
  }

  /// Gives each member of a group its row of `stack`, with this shape.
  FailureOr<Expr> ownRow(Expr stack, const Axes &axes,
                         const Sizes &shape) const {
    FailureOr<Expr> row = takeShard(stack, 0, axes);
    if (failed(row))
      return failure();
    return row->reshape(shape);
  }

  /// JAX's `axis_index` is one digit of the id, and varies along its own axis
  /// alone. This returns the axes along which the id's user sees it vary.
  Axes axesThatMatter() const {
    Operation *last = op.op;
    std::optional<int64_t> stride = followUse(last, "unsigned_divide");
    std::optional<int64_t> size =
        stride ? followUse(last, "unsigned_remainder") : std::nullopt;
    if (!stride || !size)
      return manual.axes;
    auto digitAt = [&](const Coordinates &at) {
      return mesh.rankAt(at) / *stride % *size;
    };
    std::vector<Coordinates> all =
        mesh.group(Coordinates(mesh.axes.size(), 0), manual.axes);
    Axes axes = manual.axes;
    std::erase_if(axes, [&](const Axis &axis) {
      return llvm::all_of(all, [&](const Coordinates &at) {
        return digitAt(at) == digitAt(mesh.firstOf(at, {axis}));
      });
    });
    return axes;
  }

  ParseResult readGroups(StringRef name, std::vector<RankGroup> &rows) const {
    auto table = op.op->getAttrOfType<DenseIntElementsAttr>(name);
    if (!table || table.getType().getRank() != 2 ||
        table.size() > 2 * mesh.numRanks())
      return op.refuse("needs a table of ranks for ", name.str());
    Shape ranks;
    if (op.readIntegers(name, table.size(), ranks))
      return failure();
    for (auto [position, rank] : llvm::enumerate(ranks)) {
      if (!mesh.holds(rank))
        return op.refuse("has rank ", rank, " in ", name.str(),
                         ", which the mesh lacks");
      if (position % table.getType().getDimSize(1) == 0)
        rows.emplace_back();
      rows.back().push_back(mesh.coordinatesOf(rank));
    }
    return success();
  }

  ParseResult requireManual(const Axes &axes) const {
    if (Axes free = subtract(axes, manual.axes); !free.empty())
      return op.refuse("communicates along the axis \"", mesh.nameOf(free[0]),
                       "\", which is not manual");
    return success();
  }

  ParseResult readGroupAxes(Axes &axes, bool isOrdered = true) const {
    std::vector<RankGroup> groups;
    if (readGroups("replica_groups", groups))
      return failure();
    if (!isOrdered)
      llvm::for_each(groups, std::ranges::sort);
    std::optional<Axes> found = findAxesOfGroups(mesh, groups);
    if (!found)
      return op.refuse("is supported only with groups that run along axes of "
                       "the mesh, or parts of them");
    axes = *found;
    return requireManual(axes);
  }

  /// Returns the global tensor of which the ranks' `x` are partial values.
  FailureOr<Expr> reduceOver(Expr x, const Axes &axes) const {
    FailureOr<Body> body = Body::read(op);
    if (failed(body))
      return failure();
    std::optional<Reduction> reduction = body->reduction();
    if (!reduction)
      return op.refuse("is supported only as a sum, a maximum or a minimum");
    Layout partial =
        Layout::replicated(x.shape()).withPartial(axes, *reduction);
    return manual.fromLocal(op, x, Sharding::of(partial));
  }

  /// Stacks the ranks' values, and rearranges the stack in runs of neighbours.
  /// A rank to which nobody sends gets zeros.
  FailureOr<Expr> route(Expr x, const std::vector<RankGroup> &pairs) const {
    std::set<Coordinates> targets;
    for (const RankGroup &pair : pairs)
      if (pair.size() != 2 || !targets.insert(pair[1]).second)
        return op.refuse(
            "needs pairs of a source and a target, with no target twice");
    auto [axes, sources] = findRoutes(mesh, pairs);
    if (axes.empty())
      return sources[0] ? x : x.like(0);
    if (requireManual(axes))
      return failure();
    FailureOr<Expr> stack =
        joinShards(x.reshape(inserted(x.shape(), 0, 1)), 0, axes);
    if (failed(stack))
      return failure();

    // Each run stays sharded, so a shard makes two hops at most, and one hop in
    // a ring.
    Sharding open = Sharding::unsharded(stack->rank(), /*open=*/true);
    open.dims[0] = shardedAlong(1, 0, axes).dims[0];
    auto spread = dist::ShardingAttr::get(manual.mesh, open);
    SmallVector<Value> runs;
    for (int64_t begin = 0, size = 1; begin < std::ssize(sources);
         begin += std::exchange(size, 1)) {
      std::optional<int64_t> first = sources[begin];
      while (begin + size < std::ssize(sources) &&
             sources[begin + size] ==
                 (first ? std::optional(*first + size) : std::nullopt))
        ++size;
      Sizes shape = inserted(x.shape(), 0, size);
      Sizes starts = inserted(Sizes(x.rank()), 0, first.value_or(0));
      runs.push_back(
          first ? stack->slice(shape, starts, Shape(shape.size(), 1))
                      .apply<dist::ConstraintOp>(spread)
                : Expr::splat(op.builder, dist::withShape(x.type(), shape), 0));
    }
    return ownRow(op.create<nn::ConcatOp>(stack->type(), runs, 0), axes,
                  x.shape());
  }

  ForeignOp op;
  const ManualAxes &manual;
  const Mesh &mesh;
};

/// A program that Shardy partitions is one replica.
FailureOr<Expr> replicaId(ForeignOp op) {
  auto replicas = dyn_cast_if_present<IntegerAttr>(
      dist::getModuleAttr(op.op, "mhlo.num_replicas"));
  if (replicas && !replicas.getValue().isOne())
    return op.refuse("is supported only in a program of one replica");
  return Expr::splat(op.builder, op.type(), 0);
}

} // namespace

void addCollectiveConverters(Converters &converters, const SdyReader &sdy) {
  auto add = [&](StringRef name,
                 FailureOr<Expr> (Collective::*build)(Expr) const) {
    converters.add(name, 0, [&sdy, build](ForeignOp op) -> FailureOr<Values> {
      FailureOr<ManualAxes> manual = ManualAxes::around(op, sdy);
      if (failed(manual))
        return failure();
      Values results;
      for (Value operand : op.op->getOperands()) {
        FailureOr<Expr> result =
            (Collective(op, *manual).*build)({op.builder, operand});
        if (failed(result))
          return failure();
        results.push_back(*result);
      }
      return results;
    });
  };
  add("all_reduce", &Collective::allReduce);
  add("reduce_scatter", &Collective::reduceScatter);
  add("all_gather", &Collective::allGather);
  add("all_to_all", &Collective::allToAll);
  add("collective_permute", &Collective::permute);
  add("collective_broadcast", &Collective::broadcast);
  converters.add("partition_id", 0, [&sdy](ForeignOp op) -> FailureOr<Expr> {
    FailureOr<ManualAxes> manual = ManualAxes::around(op, sdy);
    if (failed(manual))
      return failure();
    return Collective(op, *manual).partitionId();
  });
  converters.add("replica_id", 0, replicaId);
}

} // namespace distopt::stablehlo
