#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_SLIDES_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_SLIDES_H

#include "Tuple.h"

namespace distopt {

/// How a window slides along one dim. At each of its `positions`, its `taps`
/// lie at `start + position * step + tap * spacing`, where the elements lie
/// `dilation` apart.
struct Slide {
  int64_t dim = 0;
  int64_t positions = 1, taps = 1;
  int64_t start = 0, step = 1, spacing = 1, dilation = 1;

  bool operator==(const Slide &) const = default;
};

using Slides = llvm::SmallVector<Slide>;

/// The op's slides, with these taps, along `dims` of a tensor. The names are
/// those of the attributes for the dilation and the spacing.
Slides readSlides(ForeignOp op, const Shape &tensor,
                  llvm::ArrayRef<int64_t> dims, const Shape &taps,
                  llvm::StringRef dilations, llvm::StringRef spacings);

/// The positions in place of their dims, and then a dim of taps for each slide.
/// Taps outside `x` are the scalars `outside`. No slide has a dilation.
Tuple windowsOf(const Tuple &x, const Tuple &outside, const Slides &slides);
/// For each element of those windows, its row-major number among the sliding
/// dims of `x`. It is negative outside.
nn::Expr placesOf(nn::Expr x, const Slides &slides);

/// Some of a window's taps.
struct Taps {
  int64_t first = 0, count = 0, step = 1;
};

/// Has `shrink` turn each window into one element. It gets windows as
/// `windowsOf` has them, but only with the taps that do not fall between the
/// elements; so it is called for each kind of position that a dilation makes.
Tuple mapWindows(
    const Tuple &x, const Tuple &outside, const Slides &slides,
    llvm::function_ref<Tuple(const Tuple &, llvm::ArrayRef<Taps>)> shrink);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_SLIDES_H
