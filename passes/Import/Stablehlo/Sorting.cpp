#include "Bits.h"
#include "Body.h"
#include "Comparator.h"
#include "Formulas.h"
#include "distopt/NN/ElementTypes.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt {
using namespace formulas;

static Expr argsort(ForeignOp op, const Tuple &keys, int64_t dim) {
  return {op.builder,
          ArgsortOp::create(op.builder,
                            keys[0].type().clone(op.builder.getI64Type()),
                            valuesOf(keys), dim)};
}

static Expr takeAlong(ForeignOp op, Expr x, int64_t dim, Expr positions) {
  if (x.isIotaAlong(dim))
    return positions.convert(x.elementType());
  std::string letters = lettersOf(otherDims(x.rank(), {})), table = letters;
  table[dim] = '*';
  return x.with(GatherOp::create(op.builder, x.type().clone(positions.shape()),
                                 concat(table, ",", letters, "->", letters), x,
                                 Value(positions)));
}

/// It is always stable.
static Tuple sort(ForeignOp op, const Converters &converters) {
  Tuple x = operandTuple(op, 0);
  int64_t rank = x[0].rank();
  int64_t dim = op.op->hasAttr("dimension") ? op.integer("dimension") : -1;
  if (dim < -rank || dim >= rank)
    throw Error("needs a dim of a tensor of rank ", rank, ", not ", dim);
  dim = (dim + rank) % rank;
  Expr order = argsort(op, keysOf(Body(op, converters), x), dim);
  return llvm::map_to_vector<2>(
      x, [&](Expr each) { return takeAlong(op, each, dim, order); });
}

/// The positions of the `count` largest integers in each row, found one by one.
/// Only maxima and minima cross a cut of the rows.
static Expr findLargest(ForeignOp op, Expr key, int64_t count) {
  Shape shape = key.shape(), column = shape;
  int64_t dim = key.rank() - 1;
  column[dim] = 1;
  Expr places =
      Expr::iota(op.builder, shape, dim).convert(op.type(1).getElementType());
  Expr least = Expr::splat(op.builder, key.type(),
                           identityOf(Reduction::Max, key.elementType()));
  // A position that is taken moves past the end, where it loses every tie.
  Expr pastEnd = places.like(static_cast<double>(shape[dim]));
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
static SmallVector<Value, 1> topK(ForeignOp op) {
  Expr x = op.operand(0);
  int64_t count = op.integer("k"), dim = x.rank() - 1;
  Shape shape = x.shape();
  if (shape.empty() || count < 0 || count > shape[dim])
    throw Error("needs a last dim of at least k elements, where k is ", count);
  int64_t size = std::exchange(shape[dim], count);
  if (op.type(1) != RankedTensorType::get(shape, op.builder.getI32Type()))
    throw Error("needs positions of i32 and of shape ", toString(shape));
  Expr key = holdsFloats(x) ? totalOrderKey(x) : x;

  // Over a cut dim, a round moves as many bytes as a gather of six elements.
  constexpr int64_t kMostRounds = 64, kElementsPerRound = 6;
  bool inRounds =
      count > 0 && count <= std::min(kMostRounds, size / kElementsPerRound);
  Expr positions = inRounds ? findLargest(op, key, count)
                            : argsort(op, {descending(key)}, dim);
  // Looking up all of a sort lets the values come from the rows that it
  // gathers.
  Tuple found{takeAlong(op, x, dim, positions.convert(op.builder.getI64Type())),
              positions.convert(op.builder.getI32Type())};
  return valuesOf(take(found, dim, 0, count));
}

void addSortingConverters(Converters &converters) {
  addConverterWithBody(converters, "sort", sort);
  converters["chlo.top_k"] = topK;
}

} // namespace distopt
