// Converts `sort` and `top_k`, as an `nn.argsort` of keys and a gather.
//
// A `top_k` of few elements takes rounds of a maximum instead, so that a
// sharded row is never gathered. For example, in [3, 7, 7, 5] the first round
// finds the maximum 7 and its first position 1, and strikes that element out.
// The second round then finds position 2.

#include "Bits.h"
#include "Comparator.h"
#include "Families.h"
#include "distopt/NN/ElementTypes.h"
#include "distopt/NN/Notation.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt::stablehlo {
using namespace nn::notation;

static Expr argsort(ForeignOp op, const Tuple &keys, int64_t dim) {
  return op.create<ArgsortOp>(keys[0].type().clone(op.builder.getI64Type()),
                              valuesOf(keys), dim);
}

static Expr takeAlong(ForeignOp op, Expr x, int64_t dim, Expr positions) {
  if (x.isIotaAlong(dim))
    return positions.convert(x.elementType());
  std::string letters = lettersOf(otherDims(x.rank(), {})), table = letters;
  table[dim] = '*';
  return x.with(GatherOp::create(
      op.builder, dist::withShape(x.type(), positions.shape()),
      concat(table, ",", letters, "->", letters), x, Value(positions)));
}

/// The sort is always stable.
static FailureOr<Tuple> sort(ForeignOp op) {
  Tuple x;
  int64_t dim = -1;
  if (readTuple(op, 0, x) ||
      (op.op->hasAttr("dimension") && op.readInteger("dimension", dim)))
    return failure();
  int64_t rank = x[0].rank();
  if (dim < -rank || dim >= rank)
    return op.refuse("needs a dim of a tensor of rank ", rank, ", not ", dim);
  dim = (dim + rank) % rank;
  FailureOr<Tuple> keys = keysOf(op, x);
  if (failed(keys))
    return failure();
  Expr order = argsort(op, *keys, dim);
  return llvm::map_to_vector<2>(
      x, [&](Expr each) { return takeAlong(op, each, dim, order); });
}

/// Finds the positions of the `count` largest integers in each row, one by one.
/// Only maxima and minima move between the shards of a row.
static Expr findLargest(ForeignOp op, Expr key, int64_t count) {
  Sizes shape = key.shape(), column = shape;
  int64_t dim = key.rank() - 1;
  column[dim] = 1;
  Expr places =
      Expr::iota(op.builder, shape, dim).convert(op.type(1).getElementType());
  Expr least = Expr::splat(op.builder, key.type(),
                           identityOf(Reduction::Max, key.elementType()));
  // A position that is taken moves past the end, where it loses every tie.
  Expr pastEnd = places.like(shape[dim]);
  SmallVector<Value> found;
  while (std::ssize(found) < count) {
    Expr largest = key.reduce(Reduction::Max, dim).repeat(shape, dim);
    Expr first =
        (key == largest).select(places, pastEnd).reduce(Reduction::Min, dim);
    found.push_back(first.reshape(column));
    Expr isTaken = places == first.repeat(shape, dim);
    key = isTaken.select(least, key);
    places = isTaken.select(pastEnd, places);
  }
  return key.with(ConcatOp::create(op.builder, op.type(1), found, dim));
}

/// Floats are in their total order, and the first of equal elements is first.
static FailureOr<Tuple> topK(ForeignOp op) {
  Expr x = op.operand(0);
  int64_t count = 0, dim = x.rank() - 1;
  if (op.readInteger("k", count) || op.requireResults(2))
    return failure();
  Sizes shape = x.shape();
  if (shape.empty() || count < 0 || count > shape[dim])
    return op.refuse("needs a last dim of at least k elements, where k is ",
                     count);
  int64_t size = std::exchange(shape[dim], count).typical();
  op.refine(shape, 1);
  if (op.type(1) != dist::tensorType(shape, op.builder.getI32Type()))
    return op.refuse("needs positions of i32 and of shape ", toString(shape));
  Expr key = holdsFloats(x) ? totalOrderKey(x) : x;

  // Over a sharded dim, a round moves as many bytes as a gather of six
  // elements.
  constexpr int64_t kMostRounds = 64, kElementsPerRound = 6;
  bool inRounds =
      count > 0 && count <= std::min(kMostRounds, size / kElementsPerRound);
  Expr positions = inRounds ? findLargest(op, key, count)
                            : argsort(op, {descending(key)}, dim);
  // The values are looked up before the slice, so that they can come from the
  // rows that the sort has gathered anyway.
  Tuple found{takeAlong(op, x, dim, positions.convert(op.builder.getI64Type())),
              positions.convert(op.builder.getI32Type())};
  return narrow(found, dim, 0, count);
}

void addSortingConverters(Converters &converters) {
  converters.add("sort", 1, sort);
  converters.add("chlo.top_k", 1, topK);
}

} // namespace distopt::stablehlo
