#include "Localize.h"

#include "distopt/NN/Expr.h"
#include "distopt/Sharding/Reshard.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Comparison;
using distopt::nn::Expr;

namespace distopt {
namespace {

using Layouts = DenseMap<Value, Layout>;

/// Rewrites one op, whose types are already local.
class OpLocalizer final : public LocalContext {
public:
  OpLocalizer(Operation *op, MeshAttr mesh, const Coordinates &at,
              const Layouts &layouts)
      : op(op), meshAttr(mesh), mesh(mesh.getValue()), at(at), layouts(layouts),
        ops(op) {}

  void run() {
    if (auto shardable = dyn_cast<ShardableOpInterface>(op))
      return shardable.localize(*this);
    Value replacement =
        TypeSwitch<Operation *, Value>(op)
            .Case<LocalSliceOp, MakePartialOp, AccumulateOp, AllGatherOp,
                  ReduceScatterOp, AllToAllOp, ExchangeOp>(
                [&](auto typed) { return expand(typed); })
            .Default(Value());
    if (!replacement)
      return;
    op->getResult(0).replaceAllUsesWith(replacement);
    op->erase();
  }

  ImplicitLocOpBuilder &builder() override { return ops; }

  Value globalIndices(Value value, unsigned dim) override {
    const DimLayout &layout = layouts.at(value).dims[dim];
    if (layout.isWhole())
      return {};
    Factors factors = layout.factors();
    Shape sizes;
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

  Value toLocalIndices(Value indices, Value value, unsigned dim) override {
    const DimLayout &layout = layouts.at(value).dims[dim];
    Factors factors = layout.factors();
    Expr global(ops, indices);
    if (layout.isWhole())
      return global;
    if (factors.size() == 1)
      return global - offsetOf(factors[0]).broadcast(global.shape());

    auto isBelow = [](Expr index, int64_t bound) {
      return index.compare(Comparison::ge, 0)
          .apply<nn::AndOp>(Value(index.compare(Comparison::lt, bound)));
    };
    Expr local = global.like(0), isHeld = isBelow(global, layout.size());
    int64_t stride = layout.size();
    for (const Factor &factor : factors) {
      stride /= factor.size;
      Expr digit = global / stride % factor.size -
                   offsetOf(factor).broadcast(global.shape());
      local = local * sizeOf(factor) + digit;
      isHeld = isHeld.apply<nn::AndOp>(Value(isBelow(digit, sizeOf(factor))));
    }
    return isHeld.select(local, local.like(-1));
  }

private:
  Expr input() { return {ops, op->getOperand(0)}; }
  Shape resultShape() const { return shapeOf(op->getResult(0)); }
  const Layout &source() const { return layouts.at(op->getOperand(0)); }
  const Layout &target() const { return layouts.at(op->getResult(0)); }

  int64_t sizeOf(const Factor &factor) const {
    return factor.block(mesh, at).size;
  }

  Expr offsetOf(const Factor &factor) {
    auto type = RankedTensorType::get({}, ops.getI64Type());
    if (factor.axes.empty())
      return Expr::splat(ops, type, 0);
    return {ops, BlockOffsetOp::create(ops, type, factor.size,
                                       AxesAttr::get(meshAttr, factor.axes))};
  }

  /// A block of `narrow` as a window into that of `wide`, digit by digit.
  struct Window {
    Shape outer, inner;
    SmallVector<Value> starts;
  };

  Window windowOf(const Layout &wide, const Layout &narrow) {
    Window window;
    for (const DigitChange &digit : compareDigits(wide, narrow)) {
      Factor from{digit.size, digit.from}, to{digit.size, digit.to};
      window.outer.push_back(sizeOf(from));
      window.inner.push_back(sizeOf(to));
      Expr start = offsetOf(from == to ? Factor() : to);
      window.starts.push_back(
          from == to || from.axes.empty() ? start : start - offsetOf(from));
    }
    return window;
  }

  Value expand(LocalSliceOp) {
    Window window = windowOf(source(), target());
    Expr part(ops, nn::DynamicSliceOp::create(
                       ops, input().type().clone(window.inner),
                       input().reshape(window.outer), window.starts));
    return part.reshape(resultShape());
  }

  Value expand(MakePartialOp) {
    // Replicas are already valid pieces of a maximum or a minimum.
    if (target().reduction != Reduction::Sum)
      return input();
    Axes axes = subtract(target().partial, source().partial);
    Expr isFirst =
        offsetOf({distopt::sizeOf(axes), axes}).compare(Comparison::eq, 0);
    return input().onlyWhere(isFirst.broadcast(resultShape()));
  }

  Value expand(AccumulateOp sum) {
    Expr sofar(ops, sum.getSofar());
    Axes time = mesh.timeAxes();
    if (overlaps(source().cutAxes(), time)) {
      Window window = windowOf(target(), source());
      Value piece = input().reshape(window.inner);
      return sofar.reshape(window.outer)
          .apply<nn::UpdateSliceOp>(piece, ValueRange(window.starts))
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

  /// A block of `wide` as `[outer, pieces, inner]`, where the middle dim is the
  /// digits that `narrow` cuts and `wide` does not.
  Shape piecesOf(const Layout &wide, const Layout &narrow) const {
    Shape shape{1, 1, 1};
    size_t part = 0;
    for (const DigitChange &digit : compareDigits(wide, narrow)) {
      part = digit.narrows() ? 1 : part == 0 ? 0 : 2;
      shape[part] *= sizeOf({digit.size, digit.from});
    }
    return shape;
  }

  /// Collectives want their pieces one after another. These transposes are
  /// views, so they fuse with the ops around them.
  static Expr swapFirstDims(Expr tensor) {
    Shape shape = tensor.shape();
    if (shape[0] == 1 || shape[1] == 1)
      return tensor.reshape({shape[1], shape[0], shape[2]});
    return tensor.transpose({1, 0, 2});
  }

  Expr packPieces() {
    return swapFirstDims(input().reshape(piecesOf(source(), target())));
  }

  Value unpackPieces(Expr pieces) {
    Shape shape = piecesOf(target(), source());
    return swapFirstDims(pieces.reshape({shape[1], shape[0], shape[2]}))
        .reshape(resultShape());
  }

  /// A copy of the op with another input and shape.
  Expr redo(Expr operand, const Shape &shape) {
    Operation *copy = ops.clone(*op);
    copy->setOperand(0, operand);
    copy->getResult(0).setType(operand.type().clone(shape));
    return {ops, copy->getResult(0)};
  }

  static Shape stacked(int64_t count, Shape shape) {
    shape.insert(shape.begin(), count);
    return shape;
  }

  Value expand(AllGatherOp gather) {
    int64_t ranks = distopt::sizeOf(gather.getAxes().getValue());
    return unpackPieces(redo(input(), stacked(ranks, input().shape())));
  }

  Value expand(ReduceScatterOp scatter) {
    int64_t ranks = distopt::sizeOf(scatter.getAxes().getValue());
    return redo(packPieces().reshape(stacked(ranks, resultShape())),
                resultShape());
  }

  Value expand(AllToAllOp) {
    Expr pieces = packPieces();
    return unpackPieces(redo(pieces, pieces.shape()));
  }

  /// To reduce, the pieces are seen as one more dim, which the exchange
  /// gathers.
  Value expand(ExchangeOp) {
    Axes reduced = subtract(source().partial, target().partial);
    if (reduced.empty())
      return {};
    int64_t pieces = distopt::sizeOf(reduced);
    Layout from = source().without(reduced), to = target();
    from.dims.insert(from.dims.begin(), DimLayout({{pieces, reduced}}));
    to.dims.insert(to.dims.begin(), DimLayout(pieces));
    Expr all(ops, ExchangeOp::create(
                      ops, input().type().clone(stacked(pieces, resultShape())),
                      input().reshape(stacked(1, input().shape())),
                      ShardingAttr::get(meshAttr, to),
                      ShardingAttr::get(meshAttr, from), to.shape()));
    return all.reduce(source().reduction, 0);
  }

  Operation *op;
  MeshAttr meshAttr;
  const Mesh &mesh;
  const Coordinates &at;
  const Layouts &layouts;
  InheritingBuilder ops;
};

} // namespace

void localize(func::FuncOp function, const Coordinates &at) {
  MeshAttr mesh = getMesh(function);
  Block &body = function.front();
  Layouts layouts;
  auto retype = [&](Value value) {
    const Layout &layout = layouts[value] = getLayout(value);
    value.setType(cast<RankedTensorType>(value.getType())
                      .clone(layout.localShape(mesh.getValue(), at)));
  };
  llvm::for_each(body.getArguments(), retype);
  SmallVector<Operation *> ops;
  for (Operation &op : body.without_terminator()) {
    llvm::for_each(op.getResults(), retype);
    for (StringRef name : {kSharding, kNeeds})
      op.removeDiscardableAttr(name);
    ops.push_back(&op);
  }
  function.setFunctionType(
      FunctionType::get(function.getContext(), body.getArgumentTypes(),
                        body.getTerminator()->getOperandTypes()));
  // From the end, so that an op's operands are still those in `layouts`.
  for (Operation *op : llvm::reverse(ops))
    OpLocalizer(op, mesh, at, layouts).run();
}

} // namespace distopt
