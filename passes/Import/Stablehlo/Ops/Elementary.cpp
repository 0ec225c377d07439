// Converts the roundings and the cube root, which `nn` lacks.

#include "Families.h"
#include "distopt/NN/Notation.h"

using namespace mlir;

namespace distopt::stablehlo {
using namespace nn::notation;

namespace {

Expr roundHalfAway(Expr x) {
  return odd(x, [](Expr a) {
    Expr below = floor(a);
    return (a - below >= 0.5).select(below + 1, below);
  });
}

Expr roundHalfToEven(Expr x) {
  return odd(x, [](Expr a) {
    Expr below = floor(a), rest = a - below;
    Expr isOdd = floor(below * 0.5) * 2 != below;
    return ((rest > 0.5) | ((rest == 0.5) & isOdd)).select(below + 1, below);
  });
}

/// One iteration of Newton's method makes up for the rounding of 1/3.
Expr cbrt(Expr x) {
  return odd(x, [](Expr a) {
    Expr root = pow(a, a.like(1.0 / 3));
    return (root == a).select(root, root - (root - a / (root * root)) / 3);
  });
}

} // namespace

void addElementaryConverters(Converters &converters) {
  auto add = [&](StringRef name, Expr (*function)(Expr)) {
    converters.addElementwise(
        name, 1, Elements::Floats, [function](ForeignOp op) {
          Expr x = op.operand(0);
          return function(widen(x)).convert(x.elementType());
        });
  };
  add("ceil", [](Expr x) { return -floor(-x); });
  add("round_nearest_afz", roundHalfAway);
  add("round_nearest_even", roundHalfToEven);
  add("cbrt", cbrt);
}

} // namespace distopt::stablehlo
