#ifndef DISTOPT_NN_SLIDES_H
#define DISTOPT_NN_SLIDES_H

#include "distopt/NN/Expr.h"

namespace distopt::nn {

/// Tensors of one shape, which are treated as one tensor of tuples.
using Tuple = llvm::SmallVector<Expr, 2>;

/// Takes `count` elements along `dim`, which lie `step` apart.
Tuple narrow(const Tuple &x, int64_t dim, Size first, Size count,
             int64_t step = 1);

/// How a window slides along one dim. At each of its `positions`, its `taps`
/// lie at `start + position * step + tap * spacing`, where the elements lie
/// `dilation` apart.
struct Slide {
  /// The limit on each of the numbers, which keeps their products within i64.
  static constexpr int64_t kLargest = int64_t{1} << 30;
  /// The limit on the product of all dilations, with which the code grows.
  static constexpr int64_t kMostPhases = 4096;

  int64_t dim = 0;
  Size positions = 1;
  int64_t taps = 1;
  int64_t start = 0, step = 1, spacing = 1, dilation = 1;

  bool operator==(const Slide &) const = default;
};

using Slides = llvm::SmallVector<Slide>;

/// Returns the length that `count` elements cover if they lie `gap` apart.
inline int64_t extentOf(int64_t count, int64_t gap) {
  return count == 0 ? 0 : (count - 1) * gap + 1;
}

/// Returns the windows of `x`. The positions replace their dims, and a dim of
/// taps follows for each slide. A tap outside `x` reads the scalars `outside`.
/// No slide may have a dilation.
Tuple windowsOf(const Tuple &x, const Tuple &outside, const Slides &slides);
/// Returns the *place* that each element of such windows reads: its row-major
/// index among the sliding dims of `x`, or a negative number outside `x`.
Expr placesOf(Expr x, const Slides &slides);

/// A strided range of a window's taps.
struct Taps {
  int64_t first = 0, count = 0, step = 1;
};

/// Turns each window into one element by `shrink`, which must keep the
/// positions on their dims. `shrink` is called once for each phase of the
/// dilations, with windows that have only the taps which do not fall between
/// two elements.
Tuple mapWindows(
    const Tuple &x, const Tuple &outside, const Slides &slides,
    llvm::function_ref<Tuple(const Tuple &, llvm::ArrayRef<Taps>)> shrink);

} // namespace distopt::nn

#endif // DISTOPT_NN_SLIDES_H
