#include "Reductions.h"
#include "Structured.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt {

static Tuple cumulate(const Body &body, const Tuple &x, int64_t dim,
                      bool backward) {
  if (body.reduction() != Reduction::Sum)
    return scan(x, dim, backward, body);
  Expr sums = (backward ? x[0].reverse(dim) : x[0])
                  .apply<CumsumOp>(static_cast<uint64_t>(dim));
  return {backward ? sums.reverse(dim) : sums};
}

/// A cumulative form is a window as long as its dim, padded on one side.
static Tuple reduceWindow(ForeignOp op, const Converters &converters) {
  Body body(op, converters);
  Tuple x = operandTuple(op, 0), initial = operandTuple(op, x.size());
  int64_t rank = x[0].rank();
  Shape ones(rank, 1), sizes = x[0].shape();
  bool isDense = llvm::all_of(
      std::array{"window_strides", "base_dilations", "window_dilations"},
      [&](const char *name) { return op.integers(name, rank, 1) == ones; });
  for (int64_t dim = 0; isDense && dim < rank; ++dim) {
    for (bool backward : {false, true}) {
      Shape window = ones, padding(2 * rank, 0);
      window[dim] = sizes[dim];
      padding[2 * dim + (backward ? 1 : 0)] = sizes[dim] - 1;
      if (op.integers("window_dimensions", rank) == window &&
          op.integers("padding", 2 * rank, 0) == padding)
        return startingFrom(body, initial, cumulate(body, x, dim, backward));
    }
  }
  throw Error("is supported only as a cumulative reduction");
}

void addPoolingConverters(Converters &converters) {
  addConverterWithBody(converters, "reduce_window", reduceWindow);
}

} // namespace distopt
