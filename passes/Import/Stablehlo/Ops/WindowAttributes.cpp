#include "WindowAttributes.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt::stablehlo {

ParseResult readSlides(ForeignOp op, const Sizes &tensor, const Shape &dims,
                       const Shape &taps, StringRef dilationsName,
                       StringRef spacingsName, Slides &slides) {
  int64_t count = std::ssize(dims), phases = 1;
  Shape steps, padding, dilations, spacings;
  if (op.readIntegers("window_strides", count, steps, 1) ||
      op.readIntegers("padding", 2 * count, padding, 0) ||
      op.readIntegers(dilationsName, count, dilations, 1) ||
      op.readIntegers(spacingsName, count, spacings, 1))
    return failure();
  for (auto [i, dim] : llvm::enumerate(dims)) {
    int64_t low = padding[2 * i], high = padding[2 * i + 1];
    if (std::min({steps[i], dilations[i], spacings[i]}) < 1 || taps[i] < 0)
      return op.refuse("needs positive strides, dilations and window sizes");
    if (std::max({tensor[dim].typical(), taps[i], steps[i], dilations[i],
                  spacings[i], low, high}) > Slide::kLargest ||
        std::min(low, high) < -Slide::kLargest)
      return op.refuse(
          "has a size, a stride or a padding past the limit of 2^30");
    phases *= dilations[i];
    if (phases > Slide::kMostPhases)
      return op.refuse("dilates its input past the limit of ",
                       Slide::kMostPhases, " times");
    Size padded = low + tensor[dim] +
                  maxOf(tensor[dim] - 1, 0) * (dilations[i] - 1) + high;
    Size room = maxOf(padded - extentOf(taps[i], spacings[i]) + steps[i], 0);
    slides.push_back({dim, padded == 0 ? Size() : room / steps[i], taps[i],
                      -low, steps[i], spacings[i], dilations[i]});
  }
  return success();
}

} // namespace distopt::stablehlo
