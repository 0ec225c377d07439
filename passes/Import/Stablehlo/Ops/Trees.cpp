// Folds and scans by any associative function, as trees of elementwise ops.
//
// Each level combines neighbours, which it takes as strided slices:
//
//   fold   a b c d  ->  ab cd  ->  abcd
//   scan   a b c d  ->  ab cd  ->  ab abcd  ->  a ab (ab)c abcd
//
// That keeps the elements' order and takes linear work. Along a sharded dim,
// only the elements at the ends of the shards move.

#include "Trees.h"

#include "distopt/NN/ElementTypes.h"
#include "distopt/NN/Notation.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt::stablehlo {
using namespace nn::notation;

/// Puts elements at every other place from `first` on, in a dim of `size`.
/// Elements that come to lie outside are dropped.
static Tuple interspace(const Tuple &x, int64_t dim, int64_t first,
                        int64_t size) {
  Sizes shape = x[0].shape();
  Shape starts(shape.size(), 0), steps(shape.size(), 1);
  int64_t skipped = first < 0 ? 1 : 0;
  starts[dim] = first + 2 * skipped;
  steps[dim] = 2;
  int64_t count =
      std::min(shape[dim].value() - skipped, ceilDiv(size - starts[dim], 2));
  shape[dim] = size;
  return llvm::map_to_vector<2>(narrow(x, dim, skipped, count), [&](Expr each) {
    return each.with(
        PadOp::create(each.getBuilder(), dist::withShape(each.type(), shape),
                      each, starts, steps, scalarAttr(each.elementType(), 0)));
  });
}

/// Combines each run of `length` neighbours, from the element `first` on.
static Tuple combineRuns(const Tuple &x, int64_t dim, int64_t first,
                         int64_t length, Combine combine) {
  int64_t runs = x[0].shape()[dim] / length;
  Tuple totals = narrow(x, dim, first, runs, length);
  for (int64_t next = 1; next < length; ++next)
    totals = combine(totals, narrow(x, dim, first + next, runs, length));
  return totals;
}

/// Most meshes shard by powers of two. Taking the odd factors out first keeps a
/// run within one shard until each shard is one element.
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
  return size % length == 0 ? total
                            : combine(total, narrow(x, dim, size - 1, 1));
}

Tuple fold(Tuple x, ArrayRef<int64_t> dims, Combine combine) {
  Sizes shape = x[0].shape();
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
  Tuple beside = interspace(totals, dim, firstEnd + (backward ? -1 : 1), size);
  Tuple between = backward ? combine(x, beside) : combine(beside, x);

  Expr place = Expr::iota(x[0].getBuilder(), x[0].shape(), dim);
  return select(place % 2 == firstEnd, interspace(totals, dim, firstEnd, size),
                select(place == (backward ? size - 1 : 0), x, between));
}

} // namespace distopt::stablehlo
