// Rewrites the transforms of a reshard in terms of one rank's shards. A
// collective works only on equal pieces that lie one after another, so reshapes
// and transposes put the pieces in that order. For example, an all-gather of
// [3, 8{x}] with x = 2 becomes:
//
//   all_gather   [3, 4]    -> [2, 3, 4]
//   transpose    [2, 3, 4] -> [3, 2, 4]
//   reshape      [3, 2, 4] -> [3, 8]
//
// A local slice becomes a dynamic slice at the rank's offset. An accumulation
// over micro-batches becomes an add, or an update of a slice.

#include "LocalOp.h"
#include "distopt/Sharding/Reshard.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Comparison;
using distopt::nn::Expr;

namespace distopt {
namespace {

class TransformLocalizer {
public:
  explicit TransformLocalizer(LocalOp &local)
      : local(local), op(local.op), ops(local.builder()) {}

  Value run() {
    return TypeSwitch<Operation *, Value>(op)
        .Case<LocalSliceOp, MakePartialOp, AccumulateOp, AllGatherOp,
              ReduceScatterOp, AllToAllOp, ExchangeOp, RemeshOp>(
            [&](auto typed) { return expand(typed); })
        .Default(Value());
  }

private:
  Expr input() { return {ops, op->getOperand(0)}; }
  Sizes resultShape() const { return shapeOf(op->getResult(0)); }
  const Layout &source() const { return local.layoutOf(op->getOperand(0)); }
  const Layout &target() const { return local.layoutOf(op->getResult(0)); }

  /// A shard of `narrow` as a window into the shard of `wide`, digit by digit.
  struct Window {
    Sizes outer, inner;
    SmallVector<Value> starts;
  };

  Window windowOf(const Layout &wide, const Layout &narrow) {
    Window window;
    for (const DigitChange &digit : compareDigits(wide, narrow)) {
      Factor from{digit.size, digit.from}, to{digit.size, digit.to};
      window.outer.push_back(local.sizeOf(from));
      window.inner.push_back(local.sizeOf(to));
      Expr start = local.offsetOf(from == to ? Factor() : to);
      window.starts.push_back(from == to || from.axes.empty()
                                  ? start
                                  : start - local.offsetOf(from));
    }
    return window;
  }

  Value expand(LocalSliceOp) {

    Window window = windowOf(source(), target());
    Expr part(ops, nn::DynamicSliceOp::create(
                       ops, withShape(input().type(), window.inner),
                       input().reshape(window.outer), window.starts));
    return part.reshape(resultShape());
  }

  Value expand(MakePartialOp) {
    // Replicas are already valid partial values of a maximum or a minimum.
    if (target().reduction != Reduction::Sum)
      return input();
    Axes axes = subtract(target().partial, source().partial);
    Expr isFirst =
        local.offsetOf({sizeOf(axes), axes}).compare(Comparison::eq, 0);
    return input().onlyWhere(isFirst.broadcast(resultShape()));
  }

  Value expand(AccumulateOp sum) {
    Expr sofar(ops, sum.getSofar());
    Axes time = local.mesh.timeAxes();
    if (overlaps(source().shardingAxes(), time)) {
      Window window = windowOf(target(), source());
      Value microBatch = input().reshape(window.inner);
      return sofar.reshape(window.outer)
          .apply<nn::UpdateSliceOp>(microBatch, ValueRange(window.starts))
          .reshape(resultShape());
    }
    if (!overlaps(source().partial, time))
      return input();
    if (source().reduction == Reduction::Sum)
      return sofar + input();
    return source().reduction == Reduction::Max
               ? sofar.apply<nn::MaxOp>(sum.getInput())
               : sofar.apply<nn::MinOp>(sum.getInput());
  }

  /// Returns the shape of a shard of `wide` as `[outer, pieces, inner]`, where
  /// the middle dim holds the digits that `narrow` shards and `wide` does not.
  Sizes piecesOf(const Layout &wide, const Layout &narrow) const {
    Sizes shape{1, 1, 1};
    size_t part = 0;
    for (const DigitChange &digit : compareDigits(wide, narrow)) {
      part = digit.narrows() ? 1 : part == 0 ? 0 : 2;
      shape[part] *= local.sizeOf({digit.size, digit.from});
    }
    return shape;
  }

  /// Collectives want their pieces one after another. These transposes are
  /// views, so they fuse with the ops around them.
  static Expr swapFirstDims(Expr tensor) {
    Sizes shape = tensor.shape();
    if (shape[0] == 1 || shape[1] == 1)
      return tensor.reshape({shape[1], shape[0], shape[2]});
    return tensor.transpose({1, 0, 2});
  }

  Expr packPieces() {
    return swapFirstDims(input().reshape(piecesOf(source(), target())));
  }

  Value unpackPieces(Expr pieces) {
    Sizes shape = piecesOf(target(), source());
    return swapFirstDims(pieces.reshape({shape[1], shape[0], shape[2]}))
        .reshape(resultShape());
  }

  /// Clones the op with another operand and result shape.
  Expr cloneWith(Expr operand, const Sizes &shape) {
    Operation *copy = ops.clone(*op);
    copy->setOperand(0, operand);
    copy->getResult(0).setType(withShape(operand.type(), shape));
    return {ops, copy->getResult(0)};
  }

  static Sizes stacked(int64_t count, Sizes shape) {
    shape.insert(shape.begin(), count);
    return shape;
  }

  Value expand(AllGatherOp gather) {
    int64_t ranks = sizeOf(gather.getAxes().getValue());
    return unpackPieces(cloneWith(input(), stacked(ranks, input().shape())));
  }

  Value expand(ReduceScatterOp scatter) {
    int64_t ranks = sizeOf(scatter.getAxes().getValue());
    return cloneWith(packPieces().reshape(stacked(ranks, resultShape())),
                     resultShape());
  }

  Value expand(AllToAllOp) {
    Expr pieces = packPieces();
    return unpackPieces(cloneWith(pieces, pieces.shape()));
  }

  /// Returns `layout` with one more dim, of `size`, in front.
  static Layout stacked(int64_t size, const Axes &axes, Layout layout) {
    layout.dims.insert(layout.dims.begin(), DimLayout({{size, axes}}));
    return layout;
  }

  /// Builds an exchange that also reduces over `reduced`. The partial values
  /// are treated as one more dim, which the exchange gathers and a local op
  /// then reduces.
  Expr exchange(MeshAttr fromMesh, const Axes &reduced, MeshAttr toMesh,
                const Layout &to) {
    if (reduced.empty())
      return {ops,
              ExchangeOp::create(ops, op->getResult(0).getType(), input(),
                                 ShardingAttr::get(fromMesh, source()),
                                 ShardingAttr::get(toMesh, to), to.shape())};
    int64_t partials = sizeOf(reduced);
    Layout from = stacked(partials, reduced, source().without(reduced));
    Expr all(ops,
             ExchangeOp::create(
                 ops,
                 withShape(input().type(), stacked(partials, resultShape())),
                 input().reshape(stacked(1, input().shape())),
                 ShardingAttr::get(fromMesh, from),
                 ShardingAttr::get(toMesh, stacked(partials, {}, to)),
                 from.shape()));
    return all.reduce(source().reduction, 0);
  }

  Value expand(ExchangeOp) {
    Axes reduced = subtract(source().partial, target().partial);
    if (reduced.empty())
      return {};
    return exchange(local.meshAttr, reduced, local.meshAttr, target());
  }

  Value expand(RemeshOp remesh) {
    auto meshOf = [&](ShardingAttr home) {
      return home ? home.getMeshAttr() : local.meshAttr;
    };
    MeshAttr toMesh = meshOf(remesh.getTargetAttr());
    Expr exchanged = exchange(meshOf(remesh.getSourceAttr()), source().partial,
                              toMesh, target().withPartial({}));
    if (target().partial.empty() || target().reduction != Reduction::Sum)
      return exchanged;
    // A rank's coordinates on another mesh are not available, so a table that
    // is indexed by rank says which ranks keep the value. The other ranks hold
    // zeros.
    const Mesh &other = toMesh.getValue();
    SmallVector<bool> isFirst;
    Axes all;
    for (int index = 0; index < std::ssize(local.mesh.axes); ++index)
      all.push_back(local.mesh.axis(index));
    for (const Coordinates &at : local.mesh.group(local.at, all)) {
      int64_t rank = local.mesh.rankAt(at);
      isFirst.push_back(
          other.holds(rank) &&
          rank == other.rankAt(other.firstOf(other.coordinatesOf(rank),
                                             target().partial)));
    }
    Expr table(ops,
               nn::ConstantOp::create(
                   ops, DenseElementsAttr::get(
                            RankedTensorType::get(sizeOf(all), ops.getI1Type()),
                            isFirst)));
    Expr own = table.take(0, local.offsetOf({sizeOf(all), all}).reshape({1}));
    return exchanged.onlyWhere(own.reshape({}).broadcast(resultShape()));
  }

  LocalOp &local;
  Operation *op;
  ImplicitLocOpBuilder &ops;
};

} // namespace

Value localizeTransform(LocalOp &local) {
  return TransformLocalizer(local).run();
}

} // namespace distopt
