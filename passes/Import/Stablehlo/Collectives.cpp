// A collective says how the ranks' values make up one tensor, and then what
// each rank takes of that. The communication is left to resharding.

#include "Body.h"
#include "Manual.h"
#include "RankGroups.h"

#include "mlir/IR/Matchers.h"

#include <set>

using namespace mlir;
using distopt::nn::Expr;

namespace distopt {
namespace {

Sharding cut(Expr x, int64_t dim, const Axes &axes) {
  Sharding blocks = Sharding::unsharded(x.rank(), /*open=*/false);
  blocks.dims[dim].factors[0].axes = axes;
  return blocks;
}

Shape inserted(Shape shape, int64_t dim, int64_t size) {
  shape.insert(shape.begin() + dim, size);
  return shape;
}

/// If the only use of `op` is an op of that name with a positive constant on
/// its right, moves on to that and returns the constant.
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
  Collective(ForeignOp op, const Converters &converters, const SdyReader &sdy)
      : op(op), converters(converters), manual(ManualAxes::around(op.op, sdy)),
        mesh(manual.getMesh()) {}

  Expr allReduce(Expr x) const {
    return piecesOf(x, groupAxes(/*isOrdered=*/false));
  }

  Expr reduceScatter(Expr x) const {
    Axes axes = groupAxes();
    return manual.toLocal(piecesOf(x, axes),
                          cut(x, dimOf(x, "scatter_dimension"), axes));
  }

  Expr allGather(Expr x) const {
    return manual.fromLocal(x, cut(x, dimOf(x, "all_gather_dim"), groupAxes()));
  }

  Expr allToAll(Expr x) const {
    Axes axes = groupAxes();
    auto move = [&](Expr block, int64_t from, int64_t to) {
      return manual.toLocal(manual.fromLocal(block, cut(block, from, axes)),
                            cut(block, to, axes));
    };
    int64_t joined = dimOf(x, "concat_dimension"),
            split = dimOf(x, "split_dimension");
    if (joined != split)
      return move(x, joined, split);
    // Within one dim, the senders get a dim of their own for the time being.
    return move(x.reshape(inserted(x.shape(), split, 1)), split, split + 1)
        .reshape(x.shape());
  }

  Expr permute(Expr x) const { return route(x, groups("source_target_pairs")); }

  Expr broadcast(Expr x) const {
    std::vector<RankGroup> pairs;
    for (const RankGroup &group : groups("replica_groups"))
      for (const Coordinates &member : group)
        pairs.push_back({group[0], member});
    return route(x, pairs);
  }

  /// Along free axes, the code runs as one program, with the first rank's id.
  Expr partitionId() const {
    Axes axes = axesThatMatter();
    SmallVector<int32_t> ids;
    for (const Coordinates &at :
         mesh.group(Coordinates(mesh.axes.size(), 0), axes))
      ids.push_back(static_cast<int32_t>(mesh.rankAt(at)));
    Expr table(op.builder, nn::ConstantOp::create(
                               op.builder, op.builder.getI32TensorAttr(ids)));
    return manual.toLocal(table, cut(table, 0, axes)).reshape({});
  }

private:
  /// JAX's `axis_index` is one digit of the id, and is local along its axis
  /// alone.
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

  int64_t dimOf(Expr x, StringRef name) const {
    return op.dims(name, x.rank()).at(0);
  }

  std::vector<RankGroup> groups(StringRef name) const {
    auto table = op.op->getAttrOfType<DenseIntElementsAttr>(name);
    if (!table || table.getType().getRank() != 2 ||
        table.size() > 2 * mesh.numRanks())
      throw Error("needs a table of ranks for ", name.str());
    std::vector<RankGroup> rows;
    for (auto [position, rank] :
         llvm::enumerate(op.integers(name, table.size()))) {
      if (!mesh.holds(rank))
        throw Error("has rank ", rank, " in ", name.str(),
                    ", which the mesh lacks");
      if (position % table.getType().getDimSize(1) == 0)
        rows.emplace_back();
      rows.back().push_back(mesh.coordinatesOf(rank));
    }
    return rows;
  }

  Axes requireManual(Axes axes) const {
    if (Axes free = subtract(axes, manual.axes); !free.empty())
      throw Error("communicates along the axis \"", mesh.nameOf(free[0]),
                  "\", which is not manual");
    return axes;
  }

  Axes groupAxes(bool isOrdered = true) const {
    std::vector<RankGroup> all = groups("replica_groups");
    if (!isOrdered)
      llvm::for_each(all, std::ranges::sort);
    std::optional<Axes> axes = findAxesOfGroups(mesh, all);
    if (!axes)
      throw Error("is supported only with groups that run along axes of the "
                  "mesh, or parts of them");
    return requireManual(*axes);
  }

  Expr piecesOf(Expr x, const Axes &axes) const {
    std::optional<Reduction> reduction = Body(op, converters).reduction();
    if (!reduction)
      throw Error("is supported only as a sum, a maximum or a minimum");
    Layout pieces = Layout::replicated(x.shape()).withPartial(axes, *reduction);
    return manual.fromLocal(x, Sharding::of(pieces));
  }

  /// Stacks the ranks' values, and rearranges the stack in runs of neighbours.
  /// A rank to which nobody sends gets zeros.
  Expr route(Expr x, const std::vector<RankGroup> &pairs) const {
    std::set<Coordinates> targets;
    for (const RankGroup &pair : pairs)
      if (pair.size() != 2 || !targets.insert(pair[1]).second)
        throw Error(
            "needs pairs of a source and a target, with no target twice");
    auto [axes, sources] = findRoutes(mesh, pairs);
    if (axes.empty())
      return sources[0] ? x : x.like(0);
    Expr own = x.reshape(inserted(x.shape(), 0, 1));
    Sharding blocks = cut(own, 0, requireManual(axes));
    Expr stack = manual.fromLocal(own, blocks);

    // Each run stays cut, so a block makes two hops at most, and one in a ring.
    Sharding open = Sharding::unsharded(own.rank(), /*open=*/true);
    open.dims[0] = blocks.dims[0];
    auto spread = dist::ShardingAttr::get(manual.mesh, open);
    SmallVector<Value> runs;
    for (int64_t begin = 0, size = 1; begin < std::ssize(sources);
         begin += std::exchange(size, 1)) {
      std::optional<int64_t> first = sources[begin];
      while (begin + size < std::ssize(sources) &&
             sources[begin + size] ==
                 (first ? std::optional(*first + size) : std::nullopt))
        ++size;
      Shape shape = inserted(x.shape(), 0, size);
      Shape starts = inserted(Shape(x.rank(), 0), 0, first.value_or(0));
      runs.push_back(first ? stack.slice(shape, starts, Shape(own.rank(), 1))
                                 .apply<dist::ConstraintOp>(spread)
                           : Expr::splat(op.builder, x.type().clone(shape), 0));
    }
    Expr routed =
        x.with(nn::ConcatOp::create(op.builder, stack.type(), runs, 0));
    return manual.toLocal(routed, blocks).reshape(x.shape());
  }

  ForeignOp op;
  const Converters &converters;
  ManualAxes manual;
  const Mesh &mesh;
};

/// A program that Shardy partitions is one replica.
Expr replicaId(ForeignOp op) {
  auto replicas = dyn_cast_if_present<IntegerAttr>(
      dist::getModuleAttr(op.op, "mhlo.num_replicas"));
  if (replicas && !replicas.getValue().isOne())
    throw Error("is supported only in a program of one replica");
  return Expr::splat(op.builder, op.type(), 0);
}

} // namespace

void addCollectiveConverters(Converters &converters, const SdyReader &sdy) {
  auto add = [&](StringRef name, Expr (Collective::*build)(Expr) const) {
    converters[("stablehlo." + name).str()] = [&, build](ForeignOp op) {
      Collective collective(op, converters, sdy);
      SmallVector<Value, 1> results;
      for (Value operand : op.op->getOperands())
        results.push_back((collective.*build)({op.builder, operand}));
      return results;
    };
  };
  add("all_reduce", &Collective::allReduce);
  add("reduce_scatter", &Collective::reduceScatter);
  add("all_gather", &Collective::allGather);
  add("all_to_all", &Collective::allToAll);
  add("collective_permute", &Collective::permute);
  add("collective_broadcast", &Collective::broadcast);
  addConverter(converters, "partition_id", [&](ForeignOp op) {
    return Collective(op, converters, sdy).partitionId();
  });
  addConverter(converters, "replica_id", replicaId);
}

} // namespace distopt
