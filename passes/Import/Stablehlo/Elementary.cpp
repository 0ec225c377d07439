// Roundings, roots, and the trigonometric and hyperbolic functions. Each form
// avoids cancellation near its zeros, and overflow before its result's.

#include "Formulas.h"

#include <numbers>

using namespace mlir;

namespace distopt {
using namespace formulas;

namespace {

/// Past this, 1 vanishes beside an f64. Its square still fits an f32.
constexpr double kHuge = 0x1p60;

Expr roundHalfAway(Expr x) {
  return odd(x, [](Expr a) {
    Expr whole = floor(a);
    return (a - whole >= 0.5).select(whole + 1, whole);
  });
}

Expr roundHalfToEven(Expr x) {
  return odd(x, [](Expr a) {
    Expr whole = floor(a), rest = a - whole;
    Expr isOdd = floor(whole * 0.5) * 2 != whole;
    return ((rest > 0.5) | ((rest == 0.5) & isOdd)).select(whole + 1, whole);
  });
}

/// A step of Newton's makes up for the rounding of one third.
Expr cbrt(Expr x) {
  return odd(x, [](Expr a) {
    Expr root = pow(a, a.like(1.0 / 3));
    return (root == a).select(root, root - (root - a / (root * root)) / 3);
  });
}

Expr otherLeg(Expr x) { return sqrt((1 - x) * (1 + x)); }

/// `exp(x) / 2`, which is finite for a little longer than `exp(x)`.
Expr halfExp(Expr x) {
  Expr root = exp(x * 0.5);
  return root * 0.5 * root;
}

Expr sinh(Expr x) {
  return (abs(x) < 1)
      .select((expm1(x) - expm1(-x)) * 0.5, halfExp(x) - halfExp(-x));
}

Expr asinh(Expr x) {
  return odd(x, [](Expr a) {
    Expr isHuge = a > kHuge, square = a * a;
    return log1p(isHuge.select(a, a + square / (1 + sqrt(1 + square)))) +
           a.like(std::numbers::ln2).onlyWhere(isHuge);
  });
}

Expr acosh(Expr x) {
  Expr isHuge = x > kHuge;
  return log1p(isHuge.select(x, x - 1 + sqrt(x - 1) * sqrt(x + 1))) +
         x.like(std::numbers::ln2).onlyWhere(isHuge);
}

} // namespace

void addElementaryConverters(Converters &converters) {
  auto add = [&](StringRef name, Expr (*function)(Expr)) {
    addFormula(converters, name, [function](ForeignOp op) {
      Expr x = floatOperand(op);
      return function(widen(x)).convert(x.elementType());
    });
  };
  add("stablehlo.ceil", [](Expr x) { return -floor(-x); });
  add("stablehlo.round_nearest_afz", roundHalfAway);
  add("stablehlo.round_nearest_even", roundHalfToEven);
  add("stablehlo.cbrt", cbrt);
  add("stablehlo.tan", formulas::tan);
  add("chlo.tan", formulas::tan);
  add("chlo.asin", [](Expr x) { return atan2(x, otherLeg(x)); });
  add("chlo.acos", [](Expr x) { return atan2(otherLeg(x), x); });
  add("chlo.atan", [](Expr x) { return atan2(x, x.like(1)); });
  add("chlo.sinh", sinh);
  add("chlo.cosh", [](Expr x) { return halfExp(x) + halfExp(-x); });
  add("chlo.asinh", asinh);
  add("chlo.acosh", acosh);
  add("chlo.atanh", [](Expr x) { return (log1p(x) - log1p(-x)) * 0.5; });
}

} // namespace distopt
