#include "Tuple.h"

#include "Formulas.h"
#include "distopt/NN/ElementTypes.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt {
using namespace formulas;

Tuple operandTuple(ForeignOp op, size_t first) {
  Tuple tuple;
  do {
    Expr operand = op.operand(first + tuple.size());
    if (operand.shape() != op.operand(first).shape())
      throw Error("needs operands of one shape, not ",
                  toString(op.operand(first).shape()), " and ",
                  toString(operand.shape()));
    tuple.push_back(operand.convert(op.type(tuple.size()).getElementType()));
  } while (tuple.size() < op.op->getNumResults());
  return tuple;
}

SmallVector<Value, 1> valuesOf(const Tuple &tuple) {
  return {tuple.begin(), tuple.end()};
}

Tuple broadcast(const Tuple &scalars, const Shape &shape) {
  if (scalars[0].rank() != 0)
    throw Error("needs scalars, not tensors of shape ",
                toString(scalars[0].shape()));
  return llvm::map_to_vector<2>(
      scalars, [&](Expr scalar) { return scalar.broadcast(shape); });
}

Tuple select(Expr condition, const Tuple &ifTrue, const Tuple &ifFalse) {
  Tuple chosen;
  for (auto [first, second] : llvm::zip(ifTrue, ifFalse))
    chosen.push_back(condition.select(first, second));
  return chosen;
}

Tuple take(const Tuple &x, int64_t dim, int64_t first, int64_t count,
           int64_t step) {
  return llvm::map_to_vector<2>(
      x, [&](Expr each) { return each.narrow(dim, first, count, step); });
}

/// Puts elements at every other place from `first` on, in a dim of `size`.
/// Those that come to lie outside are dropped.
static Tuple spread(const Tuple &x, int64_t dim, int64_t first, int64_t size) {
  Shape shape = x[0].shape(), starts(shape.size(), 0), steps(shape.size(), 1);
  int64_t skipped = first < 0 ? 1 : 0;
  starts[dim] = first + 2 * skipped;
  steps[dim] = 2;
  int64_t count =
      std::min(shape[dim] - skipped, ceilDiv(size - starts[dim], 2));
  shape[dim] = size;
  return llvm::map_to_vector<2>(take(x, dim, skipped, count), [&](Expr each) {
    return each.with(PadOp::create(each.getBuilder(), each.type().clone(shape),
                                   each, starts, steps,
                                   scalarAttr(each.elementType(), 0)));
  });
}

/// Combines each `length` neighbours from `first` on.
static Tuple combineRuns(const Tuple &x, int64_t dim, int64_t first,
                         int64_t length, Combine combine) {
  int64_t runs = x[0].shape()[dim] / length;
  Tuple totals = take(x, dim, first, runs, length);
  for (int64_t next = 1; next < length; ++next)
    totals = combine(totals, take(x, dim, first + next, runs, length));
  return totals;
}

/// Most meshes cut by powers of two. Taking the odd factors out first keeps a
/// run within one block until each block is one element.
static int64_t runLengthFor(int64_t size) {
  for (int64_t factor : {3, 5, 7, 11, 13})
    if (size % factor == 0)
      return factor;
  return 2;
}

/// Leaves `dim` with one element.
static Tuple foldDim(const Tuple &x, int64_t dim, Combine combine) {
  int64_t size = x[0].shape()[dim], length = runLengthFor(size);
  if (size == 1)
    return x;
  Tuple total = foldDim(combineRuns(x, dim, 0, length, combine), dim, combine);
  return size % length == 0 ? total : combine(total, take(x, dim, size - 1, 1));
}

Tuple fold(Tuple x, ArrayRef<int64_t> dims, Combine combine) {
  Shape shape = x[0].shape();
  for (int64_t dim : llvm::reverse(dims)) {
    x = foldDim(x, dim, combine);
    shape.erase(shape.begin() + dim);
  }
  return llvm::map_to_vector<2>(x,
                                [&](Expr each) { return each.reshape(shape); });
}

/// A scan of the pairs gives the result at each pair's far end, and every other
/// element but the very first lies next to one of those.
Tuple scan(const Tuple &x, int64_t dim, bool backward, Combine combine) {
  int64_t size = x[0].shape()[dim];
  if (size < 2)
    return x;
  int64_t firstEnd = backward ? size % 2 : 1;
  Tuple totals = scan(combineRuns(x, dim, backward ? firstEnd : 0, 2, combine),
                      dim, backward, combine);
  Tuple beside = spread(totals, dim, firstEnd + (backward ? -1 : 1), size);
  Tuple between = backward ? combine(x, beside) : combine(beside, x);

  Expr place = Expr::iota(x[0].getBuilder(), x[0].shape(), dim);
  return select(place % 2 == firstEnd, spread(totals, dim, firstEnd, size),
                select(place == (backward ? size - 1 : 0), x, between));
}

} // namespace distopt
