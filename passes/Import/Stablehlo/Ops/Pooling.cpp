// Converts `reduce_window`, which is pooling or a cumulative reduction, and
// `select_and_scatter`, which is the gradient of max pooling.
//
// `select_and_scatter` needs no scatter. Each window finds the place of the
// element that it selects, and each element then asks the few windows that
// cover it. For example, windows of 2 over [1, 5, 3] select the places [1, 1].
// Element 1 finds its place in both windows and receives the sum of their
// sources, while the elements 0 and 2 receive nothing.

#include "Families.h"
#include "Reductions.h"
#include "Trees.h"
#include "WindowAttributes.h"
#include "distopt/NN/ElementTypes.h"
#include "distopt/NN/Notation.h"

#include <numeric>

using namespace mlir;
using namespace distopt::nn;

namespace distopt::stablehlo {
using namespace nn::notation;

/// Reads the op's slides, without those that leave their dim as it is.
static ParseResult readMovingSlides(ForeignOp op, Slides &slides) {
  Sizes shape = op.operand(0).shape();
  Shape taps, dims(shape.size());
  std::iota(dims.begin(), dims.end(), 0);
  if (op.readIntegers("window_dimensions", std::ssize(shape), taps))
    return failure();
  if (llvm::is_contained(taps, 0))
    return op.refuse("needs positive strides, dilations and window sizes");
  if (readSlides(op, shape, dims, taps, "base_dilations", "window_dilations",
                 slides))
    return failure();
  llvm::erase_if(slides, [&](const Slide &slide) {
    return slide == Slide{slide.dim, shape[slide.dim]};
  });
  return success();
}

static Shape tapDims(Expr x, const Slides &slides) {
  Shape dims(slides.size());
  std::iota(dims.begin(), dims.end(), x.rank());
  return dims;
}

/// Returns the scalars that stand for no element. That is the body's identity
/// if it has one, so that any other initial value still counts only once.
static Tuple neutralOf(ForeignOp op, const Body &body, const Tuple &initial) {
  Expr first = initial[0];
  if (std::optional<Reduction> reduction = body.reduction())
    return {Expr::splat(op.builder, first.type(),
                        identityOf(*reduction, first.elementType()))};
  return body.is("multiply") ? Tuple{first.like(1)} : initial;
}

static Tuple cumulate(const Body &body, const Tuple &x, int64_t dim,
                      bool backward) {
  if (body.reduction() != Reduction::Sum)
    return scan(x, dim, backward, body);
  Expr sums = (backward ? x[0].reverse(dim) : x[0])
                  .apply<CumsumOp>(static_cast<uint64_t>(dim));
  return {backward ? sums.reverse(dim) : sums};
}

/// JAX writes a cumulative reduction along a symbolic dim as such a window.
static FailureOr<Tuple> dynamicReduceWindow(ForeignOp op) {
  Tuple x, initial;
  if (readTuple(op, 0, x) || readScalars(op, x.size(), initial) ||
      op.requireOperands(2 * x.size() + 5))
    return failure();
  FailureOr<Body> body = Body::readCombiner(op, x);
  if (failed(body))
    return failure();
  // These are the taps, the strides, the two dilations and the padding.
  std::array<Sizes, 5> given;
  int64_t rank = x[0].rank();
  for (auto [number, sizes] : llvm::enumerate(given))
    if (op.readSizes(2 * x.size() + number, number == 4 ? 2 * rank : rank,
                     sizes))
      return failure();
  for (auto [dim, size] : llvm::enumerate(x[0].shape())) {
    for (bool backward : {false, true}) {
      Sizes ones(rank, 1), taps = ones, padding(2 * rank);
      taps[dim] = size;
      padding[2 * dim + (backward ? 1 : 0)] = size - 1;
      if (given == std::array{taps, ones, ones, ones, padding})
        return startingFrom(*body, initial, cumulate(*body, x, dim, backward));
    }
  }
  return op.refuse("is supported only as a cumulative reduction");
}

static FailureOr<Tuple> reduceWindow(ForeignOp op) {
  Tuple x, initial;
  Slides slides;
  if (readTuple(op, 0, x) || readScalars(op, x.size(), initial))
    return failure();
  FailureOr<Body> body = Body::readCombiner(op, x);
  if (failed(body) || readMovingSlides(op, slides))
    return failure();

  // A cumulative reduction is a window as long as its dim, padded on one side.
  if (slides.size() == 1 && x[0].shape()[slides[0].dim].isStatic()) {
    int64_t dim = slides[0].dim, size = x[0].shape()[dim];
    for (bool backward : {false, true})
      if (slides[0] == Slide{dim, size, size, backward ? 0 : 1 - size})
        return startingFrom(*body, initial, cumulate(*body, x, dim, backward));
  }
  return mapWindows(x, neutralOf(op, *body, initial), slides,
                    [&](const Tuple &windows, ArrayRef<Taps>) {
                      return reduceBy(*body, initial, windows,
                                      tapDims(x[0], slides));
                    });
}

/// Returns the place of the element that each window selects.
static Expr selectPlaces(ForeignOp op, const Body &prefers, Expr x,
                         const Slides &slides) {
  Expr zero = Expr::splat(op.builder, dist::withShape(x.type(), {}), 0);
  Expr places = placesOf(x, slides);
  Size count = 1;
  for (const Slide &slide : slides)
    count *= x.shape()[slide.dim];
  if (isKnownAtMost(count, INT32_MAX))
    places = places.convert(op.builder.getI32Type());
  auto choose = [&](const Tuple &first, const Tuple &second) {
    Expr keepsFirst =
        prefers.evaluate(prefers.results(), {first[0], second[0]})[0];
    return select((keepsFirst & (first[1] >= 0)) | (second[1] < 0), first,
                  second);
  };
  return fold({windowsOf({x}, {zero}, slides)[0], places}, tapDims(x, slides),
              choose)[1];
}

/// Joins windows that lie end to end into a tensor of `shape`.
static Expr joinWindows(Expr windows, const Slides &slides,
                        const Sizes &shape) {
  SmallVector<int64_t> order = otherDims(std::ssize(shape), {});
  Sizes joined = shape, starts(shape.size(), 0);
  for (auto [number, slide] : llvm::enumerate(slides)) {
    order.insert(llvm::find(order, slide.dim) + 1, shape.size() + number);
    joined[slide.dim] = slide.positions * slide.taps;
    starts[slide.dim] = -slide.start;
  }
  return windows.transpose(order).reshape(joined).slice(shape, starts,
                                                        Shape(shape.size(), 1));
}

/// Returns what each element of `x` receives from the windows that select it.
/// All elements within one stride are covered by the same windows.
static Expr receive(ForeignOp op, const Body &prefers, const Body &combine,
                    Expr source, const Tuple &initial, const Slides &slides) {
  Expr x = op.operand(0);
  Slides covering, withinStride;
  for (const Slide &slide : slides) {
    int64_t first = llvm::divideFloorSigned(-slide.start, slide.step);
    int64_t start = slide.start + first * slide.step;
    Size strides = ceilDiv(x.shape()[slide.dim] - start, slide.step);
    int64_t windows = ceilDiv(slide.taps, slide.step);
    covering.push_back({slide.dim, strides, windows, first + 1 - windows});
    withinStride.push_back({slide.dim, strides, slide.step, start, slide.step});
  }
  Expr chosen = selectPlaces(op, prefers, x, slides);
  Tuple neutral = neutralOf(op, combine, initial);
  Tuple asked = windowsOf(
      {source, chosen},
      {neutral[0],
       Expr::splat(op.builder, dist::withShape(chosen.type(), {}), -1)},
      covering);

  // The dims are the strides, the elements within a stride, and the windows.
  Expr places = placesOf(x, withinStride).convert(chosen.elementType());
  Sizes shape = places.shape();
  Shape elementDims = tapDims(x, slides), windowDims = tapDims(places, slides);
  for (const Slide &slide : covering)
    shape.push_back(slide.taps);
  Expr isChosen =
      asked[1].repeat(shape, elementDims) == places.repeat(shape, windowDims);
  Expr received =
      reduceBy(combine, initial,
               select(isChosen, {asked[0].repeat(shape, elementDims)},
                      broadcast(neutral, shape)),
               windowDims)[0];
  return joinWindows(received, withinStride, x.shape());
}

static FailureOr<Expr> selectAndScatter(ForeignOp op) {
  Expr x = op.operand(0);
  Tuple source, initial;
  Slides slides;
  FailureOr<Body> prefers = Body::read(op, 0);
  if (failed(prefers) || prefers->requireArguments({x, x}) ||
      readTuple(op, 1, source) || readScalars(op, 2, initial))
    return failure();
  FailureOr<Body> combine = Body::readCombiner(op, source, 1);
  if (failed(combine) || readMovingSlides(op, slides))
    return failure();
  Sizes expected = x.shape();
  for (const Slide &slide : slides)
    expected[slide.dim] = slide.positions;
  if (source[0].shape() != expected)
    return op.refuse("needs a source of shape ", toString(expected));
  if (prefers->results().size() != 1 ||
      !getElementTypeOrSelf(prefers->results()[0]).isInteger(1))
    return op.refuse("needs a first body that returns one i1");

  if (product(expected) == 0 || product(x.shape()) == 0)
    return initial[0].broadcast(x.shape());
  return receive(op, *prefers, *combine, source[0], initial, slides);
}

void addPoolingConverters(Converters &converters) {
  converters.add("reduce_window", 2, reduceWindow);
  converters.add("dynamic_reduce_window", 7, dynamicReduceWindow);
  converters.add("select_and_scatter", 3, selectAndScatter);
}

} // namespace distopt::stablehlo
