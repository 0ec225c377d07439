#include "Body.h"
#include "Formulas.h"
#include "Reductions.h"
#include "Slides.h"
#include "distopt/NN/ElementTypes.h"

#include <numeric>

using namespace mlir;
using namespace distopt::nn;

namespace distopt {
using namespace formulas;

/// Those of the op's slides that do not leave their dim as it is.
static Slides movingSlides(ForeignOp op) {
  Expr x = op.operand(0);
  Shape taps = op.integers("window_dimensions", x.rank());
  if (llvm::is_contained(taps, 0))
    throw Error("needs positive strides, dilations and window sizes");
  Slides slides = readSlides(op, x.shape(), otherDims(x.rank(), {}), taps,
                             "base_dilations", "window_dilations");
  llvm::erase_if(slides, [&](const Slide &slide) {
    return slide == Slide{slide.dim, x.shape()[slide.dim]};
  });
  return slides;
}

static Shape tapDims(Expr x, const Slides &slides) {
  Shape dims(slides.size());
  std::iota(dims.begin(), dims.end(), x.rank());
  return dims;
}

/// The scalars that stand for no element. Where the body has an identity, the
/// initial value need not be it, and then still counts only once.
static Tuple neutralOf(ForeignOp op, const Body &body, const Tuple &initial) {
  Expr first = broadcast(initial, {})[0];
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

static Tuple reduceWindow(ForeignOp op, const Converters &converters) {
  Body body(op, converters);
  Tuple x = operandTuple(op, 0), initial = operandTuple(op, x.size());
  Slides slides = movingSlides(op);

  // A cumulative form is a window as long as its dim, padded on one side.
  if (slides.size() == 1) {
    int64_t dim = slides[0].dim, size = x[0].shape()[dim];
    for (bool backward : {false, true})
      if (slides[0] == Slide{dim, size, size, backward ? 0 : 1 - size})
        return startingFrom(body, initial, cumulate(body, x, dim, backward));
  }
  return mapWindows(x, neutralOf(op, body, initial), slides,
                    [&](const Tuple &windows, ArrayRef<Taps>) {
                      return reduceBy(body, initial, windows,
                                      tapDims(x[0], slides));
                    });
}

/// For each window, the place of the element that it selects.
static Expr selectPlaces(ForeignOp op, const Body &prefers, Expr x,
                         const Slides &slides) {
  Expr zero = Expr::splat(op.builder, x.type().clone(Shape()), 0);
  Expr places = placesOf(x, slides);
  if (llvm::isInt<32>(x.type().getNumElements()))
    places = places.convert(op.builder.getI32Type());
  auto choose = [&](const Tuple &first, const Tuple &second) {
    Tuple verdict = prefers.evaluate(prefers.results(), {first[0], second[0]});
    if (verdict.size() != 1 || !verdict[0].elementType().isInteger(1))
      throw Error("needs a first body that returns one i1");
    return select((verdict[0] & (first[1] >= 0)) | (second[1] < 0), first,
                  second);
  };
  return fold({windowsOf({x}, {zero}, slides)[0], places}, tapDims(x, slides),
              choose)[1];
}

/// The tensor of `shape` whose `windows` these are, if they lie end to end.
static Expr joinWindows(Expr windows, const Slides &slides,
                        const Shape &shape) {
  SmallVector<int64_t> order = otherDims(std::ssize(shape), {});
  Shape joined = shape, starts(shape.size(), 0);
  for (auto [number, slide] : llvm::enumerate(slides)) {
    order.insert(llvm::find(order, slide.dim) + 1, shape.size() + number);
    joined[slide.dim] = slide.positions * slide.taps;
    starts[slide.dim] = -slide.start;
  }
  return windows.transpose(order).reshape(joined).slice(shape, starts,
                                                        Shape(shape.size(), 1));
}

/// Each element asks the few windows that cover it whether they chose it, so
/// nothing is scattered. All elements within one step ask the same windows.
static Tuple selectAndScatter(ForeignOp op, const Converters &converters) {
  Body prefers(op, converters, 0), combine(op, converters, 1);
  Expr x = op.operand(0);
  Tuple source = operandTuple(op, 1), initial = operandTuple(op, 2);
  Slides slides = movingSlides(op);
  Shape expected = x.shape();
  for (const Slide &slide : slides)
    expected[slide.dim] = slide.positions;
  if (source[0].shape() != expected)
    throw Error("needs a source of shape ", toString(expected));
  if (product(expected) == 0 || x.type().getNumElements() == 0)
    return broadcast(initial, x.shape());

  Slides covering, withinStep;
  for (const Slide &slide : slides) {
    int64_t first = llvm::divideFloorSigned(-slide.start, slide.step);
    int64_t start = slide.start + first * slide.step;
    int64_t steps = ceilDiv(x.shape()[slide.dim] - start, slide.step);
    int64_t windows = ceilDiv(slide.taps, slide.step);
    covering.push_back({slide.dim, steps, windows, first + 1 - windows});
    withinStep.push_back({slide.dim, steps, slide.step, start, slide.step});
  }
  Expr chosen = selectPlaces(op, prefers, x, slides);
  Tuple neutral = neutralOf(op, combine, initial);
  Tuple asked = windowsOf(
      {source[0], chosen},
      {neutral[0], Expr::splat(op.builder, chosen.type().clone(Shape()), -1)},
      covering);

  // The dims are the steps, the elements within one, and the windows.
  Expr places = placesOf(x, withinStep).convert(chosen.elementType());
  Shape shape = places.shape(), elementDims = tapDims(x, slides),
        windowDims = tapDims(places, slides);
  for (const Slide &slide : covering)
    shape.push_back(slide.taps);
  Expr isChosen =
      asked[1].repeat(shape, elementDims) == places.repeat(shape, windowDims);
  Expr received =
      reduceBy(combine, initial,
               select(isChosen, {asked[0].repeat(shape, elementDims)},
                      broadcast(neutral, shape)),
               windowDims)[0];
  return {joinWindows(received, withinStep, x.shape())};
}

void addPoolingConverters(Converters &converters) {
  addConverterWithBody(converters, "reduce_window", reduceWindow);
  addConverterWithBody(converters, "select_and_scatter", selectAndScatter);
}

} // namespace distopt
