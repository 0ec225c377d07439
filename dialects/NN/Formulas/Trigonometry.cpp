// Decomposes the trigonometric and hyperbolic functions.
//
// Each formula avoids cancellation near the function's zeros, and does not
// overflow before the function does. For example, the textbook's
// `cosh(x) = (exp(x) + exp(-x)) / 2` is infinite in f32 at x = 89, though the
// result 2.2e38 fits. So `exp(x) / 2` is computed as `r / 2 * r`, where
// `r = exp(x / 2)`.
//
// The formulas are differentiated as they stand. A branch that is not taken
// must therefore have a finite slope, or its gradient of zero would become NaN.

#include "distopt/NN/Notation.h"

#include <numbers>

using namespace mlir;

namespace distopt::nn {
using namespace notation;

/// Returns the other leg of a right triangle with a leg `x` and hypotenuse 1.
static Expr otherLeg(Expr x) { return sqrt((1 - x) * (1 + x)); }

static Expr halfExp(Expr x) {
  Expr root = exp(x * 0.5);
  return root * 0.5 * root;
}

/// Computes `2 sinh(x/2) cosh(x/2)`.
static Expr sinhByHalves(Expr x) {
  Expr up = expm1(x * 0.5), down = expm1(x * -0.5);
  return (up - down) * 0.5 * (up + down + 2);
}

/// Returns `log(2x)` where `x` is huge, and `curve(x)` elsewhere. The branch
/// that is not taken sees a harmless 2.
static Expr logarithmIfHuge(Expr x, function_ref<Expr(Expr)> curve) {
  // Past this, 1 vanishes beside the square of an f64, and up to here the
  // square fits an f32.
  constexpr double kHuge = 0x1p30;
  Expr isHuge = x > kHuge, harmless = x.like(2);
  Expr far = log(isHuge.select(x, harmless)) + std::numbers::ln2;
  return isHuge.select(far, curve(isHuge.select(harmless, x)));
}

static Expr asinhOfPositive(Expr x) {
  return logarithmIfHuge(x, [](Expr a) {
    Expr square = a * a;
    return log1p(a + square / (sqrt(square + 1) + 1));
  });
}

/// The two roots are apart, so that every `x` below 1 gives NaN.
static Expr acoshOfSmall(Expr x) {
  Expr excess = x - 1;
  return log1p(excess + sqrt(excess) * sqrt(x + 1));
}

#define FORMULA(Op, formula)                                                   \
  Value Op::decompose(ImplicitLocOpBuilder &builder) {                         \
    Expr x = widen({builder, getInput()});                                     \
    return (formula).convert(getElementTypeOrSelf(getInput()));                \
  }

FORMULA(TanOp, sin(x) / cos(x))
FORMULA(AsinOp, atan2(x, otherLeg(x)))
FORMULA(AcosOp, atan2(otherLeg(x), x))
FORMULA(AtanOp, atan2(x, x.like(1)))
FORMULA(SinhOp, sinhByHalves(x))
FORMULA(CoshOp, halfExp(x) + halfExp(-x))
FORMULA(AsinhOp, odd(x, asinhOfPositive))
FORMULA(AcoshOp, logarithmIfHuge(x, acoshOfSmall))
FORMULA(AtanhOp, (log1p(x) - log1p(-x)) * 0.5)
#undef FORMULA

} // namespace distopt::nn
