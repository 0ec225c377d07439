// Builds sliding windows, also over an input whose elements are dilated.
//
// A dilation puts holes between the elements. The holes are never stored or
// multiplied. Instead, the positions are sorted into *phases* by which of their
// taps meet an element. For example, three taps slide over `a . b . c`:
//
//   position 0 reads a . b     phase 0 has the taps 0 and 2
//   position 1 reads . b .     phase 1 has the tap 1
//   position 2 reads b . c     phase 0 again
//
// One `nn.windows` over `a b c` serves all phases. Each phase takes its own
// taps from those windows, and the results of the phases are interleaved.

#include "distopt/NN/Slides.h"

#include "distopt/NN/ElementTypes.h"
#include "distopt/NN/Notation.h"

#include <numeric>

using namespace mlir;

namespace distopt::nn {
using namespace notation;

Tuple narrow(const Tuple &x, int64_t dim, Size first, Size count,
             int64_t step) {
  return llvm::map_to_vector<2>(x, [&](Expr each) {
    bool takesAll = first == 0 && step == 1 && count == each.shape()[dim];
    return takesAll ? each : each.narrow(dim, first, count, step);
  });
}

static Expr windowsOf(Expr x, TypedAttr outside, const Slides &slides) {
  Sizes shape = x.shape();
  Shape dims, starts, steps, spacings;
  SmallVector<int64_t> order = otherDims(x.rank() + std::ssize(slides), {});
  bool isPlain = true;
  for (Slide slide : slides) {
    isPlain &= slide == Slide{slide.dim, shape[slide.dim]};
    // Positions and taps are interchangeable, but a sharding of the input
    // passes to the positions. A kernel's gradient has few positions and many
    // taps.
    if (slide.positions.isStatic() && slide.taps > slide.positions) {
      slide.taps = std::exchange(slide.positions, slide.taps);
      std::swap(slide.step, slide.spacing);
      std::swap(order[slide.dim], order[shape.size()]);
    }
    shape[slide.dim] = slide.positions;
    shape.push_back(slide.taps);
    dims.push_back(slide.dim);
    starts.push_back(slide.start);
    steps.push_back(slide.step);
    spacings.push_back(slide.spacing);
  }
  Expr windows = isPlain ? x.reshape(shape)
                         : x.with(WindowsOp::create(
                               x.getBuilder(), dist::withShape(x.type(), shape),
                               x, dims, starts, steps, spacings, outside));
  return llvm::is_sorted(order) ? windows : windows.transpose(order);
}

Expr placesOf(Expr x, const Slides &slides) {
  ImplicitLocOpBuilder &builder = x.getBuilder();
  Sizes tensor = x.shape(), shape = tensor;
  for (const Slide &slide : slides) {
    shape[slide.dim] = slide.positions;
    shape.push_back(slide.taps);
  }
  Expr places =
      Expr::splat(builder, dist::tensorType(shape, builder.getI64Type()), 0);
  for (auto [number, slide] : llvm::enumerate(slides)) {
    Expr index =
        Expr::iota(builder, shape, slide.dim) * slide.step +
        Expr::iota(builder, shape, tensor.size() + number) * slide.spacing +
        slide.start;
    // A place that is outside along an earlier dim stays negative.
    places = index.isIndexBelow(tensor[slide.dim])
                 .select(places * tensor[slide.dim] + index, places.like(-1));
  }
  return places;
}

Tuple windowsOf(const Tuple &x, const Tuple &outside, const Slides &slides) {
  Tuple windows;
  for (auto [each, value] : llvm::zip(x, outside)) {
    if (TypedAttr known = value.splatValue()) {
      windows.push_back(windowsOf(each, known, slides));
      continue;
    }
    Expr own = windowsOf(each, scalarAttr(each.elementType(), 0), slides);
    Expr isOutside = placesOf(each, slides) < 0;
    windows.push_back(isOutside.select(value.broadcast(own.shape()), own));
  }
  return windows;
}

namespace {

/// Describes a slide over dilated elements by the slide `plain` over the
/// elements themselves, and by the taps that each phase takes from it.
struct Phases {
  struct Phase {
    /// The phase's taps, numbered as in the dilated slide and as in `plain`.
    Taps own, shared;
  };

  explicit Phases(const Slide &slide) : positions(slide.positions) {
    int64_t dilation = slide.dilation;
    int64_t period = dilation / std::gcd(slide.step, dilation);
    int64_t tapPeriod = dilation / std::gcd(slide.spacing, dilation);
    int64_t gap = slide.spacing * tapPeriod / dilation;
    all.resize(positions.isStatic() ? std::clamp<int64_t>(positions, 1, period)
                                    : period);

    SmallVector<std::pair<Phase *, int64_t>> starts;
    for (auto [number, phase] : llvm::enumerate(all)) {
      for (int64_t tap = 0; tap < std::min(slide.taps, tapPeriod); ++tap) {
        int64_t place = slide.start +
                        static_cast<int64_t>(number) * slide.step +
                        tap * slide.spacing;
        if (place % dilation != 0)
          continue;
        phase.own = {tap, ceilDiv(slide.taps - tap, tapPeriod), tapPeriod};
        starts.emplace_back(&phase, place / dilation);
      }
    }

    // The phases share their windows, so that a halo is fetched once.
    plain = {slide.dim, ceilDiv(positions, std::ssize(all)), 0,
             0,         slide.step * period / dilation,      gap};
    if (!starts.empty())
      plain.start = *llvm::min_element(llvm::make_second_range(starts));
    for (auto [phase, start] : starts)
      plain.spacing = std::gcd(plain.spacing, start - plain.start);
    for (auto [phase, start] : starts) {
      Taps &taps = phase->shared = {(start - plain.start) / plain.spacing,
                                    phase->own.count, gap / plain.spacing};
      plain.taps =
          std::max(plain.taps, taps.first + extentOf(taps.count, taps.step));
    }
  }

  /// Joins the results of the phases.
  Expr interleave(const Tuple &results) const {
    if (results.size() == 1)
      return results[0];
    int64_t dim = plain.dim;
    Sizes merged = results[0].shape(), split = merged;
    merged[dim] *= std::ssize(results);
    split.insert(split.begin() + dim + 1, 1);
    SmallVector<Value> columns;
    for (Expr result : results)
      columns.push_back(result.reshape(split));
    split[dim + 1] = std::ssize(results);
    Expr joined = results[0].with(ConcatOp::create(
        results[0].getBuilder(), dist::withShape(results[0].type(), split),
        columns, dim + 1));
    return narrow({joined.reshape(merged)}, dim, 0, positions)[0];
  }

  Size positions;
  Slide plain;
  SmallVector<Phase> all;
};

} // namespace

/// Calls `shrink` for each combination of the phases of `rest`. `chosen` has
/// the taps that are fixed already for the earlier slides.
static Tuple
mapPhases(const Tuple &windows, ArrayRef<Phases> rest,
          SmallVector<Taps> &chosen,
          function_ref<Tuple(const Tuple &, ArrayRef<Taps>)> shrink) {
  if (rest.empty())
    return shrink(windows, chosen);
  SmallVector<Tuple> byTensor(windows.size());
  for (auto [own, shared] : rest.front().all) {
    chosen.push_back(own);
    Tuple some = narrow(windows, windows[0].rank() - std::ssize(rest),
                        shared.first, shared.count, shared.step);
    for (auto [results, result] : llvm::zip(
             byTensor, mapPhases(some, rest.drop_front(), chosen, shrink)))
      results.push_back(result);
    chosen.pop_back();
  }
  return llvm::map_to_vector<2>(byTensor, [&](const Tuple &results) {
    return rest.front().interleave(results);
  });
}

Tuple mapWindows(const Tuple &x, const Tuple &outside, const Slides &slides,
                 function_ref<Tuple(const Tuple &, ArrayRef<Taps>)> shrink) {
  std::vector<Phases> phases(slides.begin(), slides.end());
  Slides plain;
  for (const Phases &each : phases)
    plain.push_back(each.plain);
  SmallVector<Taps> chosen;
  return mapPhases(windowsOf(x, outside, plain), phases, chosen, shrink);
}

} // namespace distopt::nn
