// The sharding rules of slice, pad, concat and the dynamic slices, which shift
// elements along dims, and what each op becomes on one rank's shards.
//
// Where the shift is static, the dim is a *mapped* factor. It may be sharded,
// and each rank then fetches the elements that it lacks. Over x = 2:
//
//   y = v[1:7]      v: [8{x}] -> y: [6{x}]
//
// Rank 0 holds v[0:4] and needs v[1:4], and rank 1 holds v[4:8] and needs
// v[4:7], so nothing is sent. For v[2:8], rank 0 fetches v[4] from rank 1.
//
// A shift by a multiple of some size, the *granule*, needs no fetch if each
// granule is sharded by itself. Taking the keys from a fused QKV dim is such a
// shift:
//
//   k = qkv[4:8]    qkv: [3 * 4{x}] -> k: [4{x}]
//
// Each rank slices [2:4] from its own 6 elements.

#include "Sizes.h"
#include "distopt/NN/Expr.h"

#include <numeric>

using namespace mlir;
using distopt::dist::shapeOf;

namespace distopt::nn {

using Linearity = Rule::Linearity;

/// Dims are labelled by their numbers, but for the dims along which elements
/// move.
static Rule::Labelled labelled(Value tensor, ArrayRef<int64_t> moving = {},
                               bool isUnsharded = false) {
  Rule::Labelled dims{{}, shapeOf(tensor)};
  int rank = static_cast<int>(dims.shape.size());
  for (int dim = 0; dim < rank; ++dim)
    dims.labels.push_back(!llvm::is_contained(moving, dim) ? dim
                          : isUnsharded                    ? Rule::kUnsharded
                                                           : rank + dim);
  return dims;
}

Linearity linearityWhenFilledWith(TypedAttr value) {
  return value == Builder(value.getContext()).getZeroAttr(value.getType())
             ? Linearity::FirstOnly
             : Linearity::None;
}

//===----------------------------------------------------------------------===//
// Starts that are known
//===----------------------------------------------------------------------===//

/// An op that does not fetch is sharded only within granules, so its starts
/// shrink as the dims of `outer` do.
static Sizes localStarts(LocalContext &context, ArrayRef<Size> starts,
                         Value outer) {
  Sizes local;
  for (auto [start, own, global] :
       llvm::zip(starts, shapeOf(outer), context.globalShape(outer))) {
    Size common = gcdOf(start, global);
    local.push_back(own == global ? start
                                  : start / common * (own / (global / common)));
  }
  return local;
}

Rule SliceOp::getRule() {
  IndexMap map;
  for (auto [size, start, step] :
       llvm::zip(shapeOf(getInput()), getStarts(), getSteps()))
    map.push_back({size, start, step});
  return Rule::mapped({map}, shapeOf(getResult()), Linearity::Moves);
}

void SliceOp::localize(LocalContext &context) {
  if (Value shard = context.fetch({}))
    return context.replace(shard);
  setStarts(localStarts(context, getStarts(), getInput()));
}

Rule PadOp::getRule() {
  IndexMap map;
  for (auto [size, start, step] :
       llvm::zip(shapeOf(getInput()), getStarts(), getSteps())) {
    int64_t sign = step < 0 ? -1 : 1;
    map.push_back({size, -sign * start, sign, std::abs(step)});
  }
  return Rule::mapped({map}, shapeOf(getResult()),
                      linearityWhenFilledWith(getValue()));
}

void PadOp::localize(LocalContext &context) {
  if (Value shard = context.fetch(getValue()))
    return context.replace(shard);
  setStarts(localStarts(context, getStarts(), getResult()));
}

Rule ConcatOp::getRule() {
  if (dist::isDynamic(*this, shapeOf(getType())[getDim()])) {
    std::vector<Rule::Labelled> inputs;
    for (Value input : getInputs())
      inputs.push_back(labelled(input, getDim(), /*isUnsharded=*/true));
    return Rule::einsum(inputs,
                        labelled(getResult(), getDim(), /*isUnsharded=*/true),
                        Linearity::Together);
  }
  std::vector<IndexMap> maps;
  Size start = 0;
  for (Value input : getInputs()) {
    IndexMap &map = maps.emplace_back();
    for (Size size : shapeOf(input))
      map.push_back({size});
    map[getDim()].start = start;
    start -= map[getDim()].size;
  }
  return Rule::mapped(maps, shapeOf(getResult()), Linearity::Together);
}

void ConcatOp::localize(LocalContext &context) {
  if (Value shard = context.fetch({}))
    context.replace(shard);
}

//===----------------------------------------------------------------------===//
// Starts that depend on the data
//===----------------------------------------------------------------------===//

// No exchange can be planned for these ops. Where a dim that they move along is
// sharded, they look their elements up as a gather does.

/// The dims on which a window may be smaller than the tensor that it is in.
static SmallVector<int64_t> movingDims(Operation *op, const Sizes &window,
                                       const Sizes &outer) {
  return llvm::filter_to_vector(llvm::seq(std::ssize(outer)), [&](int64_t dim) {
    return window[dim] != outer[dim] || dist::isDynamic(op, outer[dim]);
  });
}

/// A rank looks its elements up on all moving dims or on none, and the lookup
/// needs the sizes of those dims. So one dynamic dim keeps all moving dims
/// unsharded.
static Rule withDynamicDimsUnsharded(Operation *op, Value window, Rule rule) {
  if (!hasDynamicDim(op->getOperand(0)))
    return rule;
  for (int64_t dim :
       movingDims(op, shapeOf(window), shapeOf(op->getOperand(0))))
    for (int factor :
         llvm::concat<int>(rule.operands[0][dim], rule.results[0][dim]))
      rule.factors[factor].kind = Rule::Kind::Unsharded;
  return rule;
}

namespace {

/// One rank's view of a window whose start is known only at run time.
class LocalWindow {
public:
  LocalWindow(LocalContext &context, Value window, Value outer,
              ValueRange starts)
      : context(context), window(window), outer(outer), starts(starts),
        dims(movingDims(outer.getParentBlock()->getParentOp(),
                        context.globalShape(window),
                        context.globalShape(outer))) {}

  /// Comparing sizes would not tell, since with uneven shards one rank may hold
  /// all of a sharded dim.
  bool isSharded() const {
    return llvm::any_of(dims, [&](int64_t dim) {
      return context.globalIndices(window, dim) ||
             context.globalIndices(outer, dim);
    });
  }

  /// Where the positions of the rank's shard of the window are in `outer`.
  Expr inOuter(int64_t dim) const {
    Expr indices = indicesOf(window, dim);
    return indices + startOn(dim).broadcast(indices.shape());
  }

  /// Where the positions of the rank's shard of `outer` are in the window.
  Expr inWindow(int64_t dim) const {
    Expr indices = indicesOf(outer, dim);
    return indices - startOn(dim).broadcast(indices.shape());
  }

  ArrayRef<int64_t> moving() const { return dims; }

private:
  Expr indicesOf(Value tensor, int64_t dim) const {
    if (Value indices = context.globalIndices(tensor, dim))
      return {context.builder(), indices};
    return Expr::iota(context.builder(), {shapeOf(tensor)[dim]}, 0);
  }

  Expr startOn(int64_t dim) const {
    Expr start(context.builder(), starts[dim]);
    Size last =
        context.globalShape(outer)[dim] - context.globalShape(window)[dim];
    return start.apply<MinOp>(Value(start.like(last)))
        .apply<MaxOp>(Value(start.like(0)));
  }

  LocalContext &context;
  Value window, outer;
  ValueRange starts;
  SmallVector<int64_t> dims;
};

} // namespace

Rule DynamicSliceOp::getRule() {
  std::vector<Rule::Labelled> operands(getNumOperands());
  operands[0] = labelled(
      getInput(), movingDims(*this, shapeOf(getResult()), shapeOf(getInput())));
  Rule rule = Rule::einsum(operands, labelled(getResult()), Linearity::Moves);
  if (getType().getElementType().isInteger(1))
    rule.reduction = Reduction::Max;
  return withDynamicDimsUnsharded(*this, getResult(), rule);
}

void DynamicSliceOp::localize(LocalContext &context) {
  LocalWindow window(context, getResult(), getInput(), getStarts());
  if (!window.isSharded())
    return;
  Expr shard(context.builder(), getInput());
  for (int64_t dim : window.moving())
    shard = shard.take(
        dim, context.toLocalIndices(window.inOuter(dim), getInput(), dim));
  context.replace(shard);
}

Rule UpdateSliceOp::getRule() {
  std::vector<Rule::Labelled> operands(getNumOperands());
  operands[0] = labelled(getInput());
  operands[1] = labelled(
      getUpdate(), movingDims(*this, shapeOf(getUpdate()), shapeOf(getInput())),
      /*isUnsharded=*/true);
  return withDynamicDimsUnsharded(
      *this, getUpdate(),
      Rule::einsum(operands, labelled(getResult()), Linearity::None));
}

void UpdateSliceOp::localize(LocalContext &context) {
  LocalWindow window(context, getUpdate(), getInput(), getStarts());
  if (!window.isSharded())
    return;
  Expr update(context.builder(), getUpdate());
  Sizes shape = shapeOf(getInput());
  Expr isInside = Expr::splat(
      context.builder(), getType().clone(context.builder().getI1Type()), 1);
  for (int64_t dim : window.moving()) {
    Expr indices = window.inWindow(dim);
    isInside = isInside.apply<AndOp>(
        Value(indices.isIndexBelow(update.shape()[dim])
                  .repeat(shape, otherDims(std::ssize(shape), dim))));
    update = update.take(dim, indices);
  }
  context.replace(isInside.select(update, getInput()));
}

} // namespace distopt::nn
