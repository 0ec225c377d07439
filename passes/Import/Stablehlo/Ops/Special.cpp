// Converts CHLO's special functions. Series are summed in f64, so that one
// formula serves every type.
//
// The gamma function's family has asymptotic series, which are exact only for
// large arguments. A recurrence moves a small argument there, and a reflection
// handles a negative one. For example, lgamma(0.5) is computed as
// lgamma(10.5) - log(0.5 * 1.5 * ... * 9.5).

#include "Families.h"
#include "distopt/NN/Notation.h"

#include <numbers>

using namespace mlir;
using std::numbers::pi;

namespace distopt::stablehlo {
using namespace nn::notation;

namespace {

/// The coefficients start with the constant term.
Expr polynomial(Expr x, ArrayRef<double> coefficients) {
  Expr sum = x.like(coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = sum * x + coefficient;
  return sum;
}

//===----------------------------------------------------------------------===//
// The inverse of the error function
//===----------------------------------------------------------------------===//

/// Moves `y` toward `erf(y) == a` by one iteration of Halley's method, for an
/// `a` of at least 0.
Expr refineErfInv(Expr y, Expr a) {
  Expr excess =
      (a < 0.5).select(y.apply<nn::ErfOp>() - a, 1 - a - y.apply<nn::ErfcOp>());
  Expr change = excess * exp(y * y) / (2 * std::numbers::inv_sqrtpi);
  return y - change / (1 + y * change);
}

/// The polynomials are from Giles, "Approximating the erfinv function". They
/// are good for f32, as far out as an f32 gets.
Expr erfInv(Expr a) {
  constexpr std::array kCentre = {
      1.50140941,     0.246640727,    -0.00417768164,
      -0.00125372503, 0.00021858087,  -4.39150654e-06,
      -3.5233877e-06, 3.43273939e-07, 2.81022636e-08};
  constexpr std::array kTail = {2.83297682,    1.00167406,     0.00943887047,
                                -0.0076224613, 0.00573950773,  -0.00367342844,
                                0.00134934322, 0.000100950558, -0.000200214257};
  Expr w = -log1p(-(a * a));
  Expr isCentral = w < 5, root = sqrt(isCentral.select(w.like(5), w));
  Expr y = a * isCentral.select(polynomial(w - 2.5, kCentre),
                                polynomial(root - 3, kTail));
  if (a.elementType().isF64()) {
    Expr far = max(w, w.like(16));
    y = (w < 16).select(y, sqrt(far - 0.5 * log(far * (pi / 4))));
    for (int iteration = 0; iteration < 3; ++iteration)
      y = refineErfInv(y, a);
  }
  return (a == 1).select(a.like(HUGE_VAL), y);
}

//===----------------------------------------------------------------------===//
// The gamma function's family
//===----------------------------------------------------------------------===//

/// The Bernoulli numbers B2, B4, and so on. Asymptotic series with that many
/// terms are good for f64 from `kShift` on, and recurrences lead there.
constexpr std::array kBernoulli = {1.0 / 6,   -1.0 / 30,    1.0 / 42,
                                   -1.0 / 30, 5.0 / 66,     -691.0 / 2730,
                                   7.0 / 6,   -3617.0 / 510};
constexpr int kShift = 10;

/// Returns the sum of `B(n) / divisor(n) / z^(n - 2)` over the even `n` from 2.
Expr bernoulliSeries(Expr z, function_ref<double(double)> divisor) {
  SmallVector<double> coefficients;
  for (auto [k, number] : llvm::enumerate(kBernoulli))
    coefficients.push_back(number / divisor(2.0 * static_cast<double>(k + 1)));
  return polynomial(1 / (z * z), coefficients);
}

Expr isPole(Expr x) { return (x <= 0) & (x == floor(x)); }

/// Returns `pi * x` less the nearest multiple of pi, with no error from a large
/// `x`.
Expr angleOf(Expr x) { return pi * (x - floor(x + 0.5)); }

Expr lgamma(Expr x) {
  Expr reflects = x < 0, a = reflects.select(1 - x, x);
  Expr shifts = a < kShift, z = shifts.select(a + kShift, a), product = a;
  for (int k = 1; k < kShift; ++k)
    product = product * (a + k);
  Expr y = (z - 0.5) * (log(z) - 1) + (std::log(2 * pi) - 1) / 2 +
           bernoulliSeries(z, [](double n) { return n * (n - 1); }) / z -
           log(shifts.select(product, a.like(1)));
  Expr sine = reflects.select(abs(sin(angleOf(x))), x.like(1));
  return isPole(x).select(x.like(HUGE_VAL),
                          reflects.select(std::log(pi) - log(sine) - y, y));
}

Expr digamma(Expr x) {
  Expr reflects = x < 0, a = reflects.select(1 - x, x), z = a + kShift;
  Expr y = log(z) - 0.5 / z -
           bernoulliSeries(z, [](double n) { return n; }) / (z * z);
  for (int k = 0; k < kShift; ++k)
    y = y - 1 / (a + k);
  Expr tangent = reflects.select(tan(angleOf(x)), x.like(1));
  return isPole(x).select(x.like(NAN), reflects.select(y - pi / tangent, y));
}

/// Sums `(q + k)^-s` for a positive `q`, by the Euler-Maclaurin formula.
Expr sumOfPowers(Expr s, Expr q) {
  Expr z = q + kShift, rest = s.like(0.5), factor = s / (2 * z);
  for (auto [k, number] : llvm::enumerate(kBernoulli)) {
    double n = 2.0 * static_cast<double>(k + 1);
    rest = rest + number * factor;
    factor = factor * (s + (n - 1)) * (s + n) / ((n + 1) * (n + 2) * z * z);
  }
  Expr last = pow(z, -s);
  Expr sum = pow(z, 1 - s) / (s - 1) + (last * rest).onlyWhere(last != 0);
  for (int k = 0; k < kShift; ++k)
    sum = sum + pow(q + k, -s);
  return sum;
}

/// The terms of a negative `q` that are below zero are the difference of two
/// mirrored sums. Their sign is NaN unless `s` is an integer.
Expr zeta(Expr s, Expr q) {
  Expr reflects = q < 0, fraction = q - floor(q), sign = pow(s.like(-1), s);
  Expr below = sign * (sumOfPowers(s, 1 - fraction) - sumOfPowers(s, 1 - q));
  Expr y =
      sumOfPowers(s, reflects.select(fraction, q)) + below.onlyWhere(reflects);
  Expr infinite = s.like(HUGE_VAL), undefined = s.like(NAN);
  y = isPole(q).select((sign == 1).select(infinite, undefined), y);
  return (s == 1).select(infinite, (s < 1).select(undefined, y));
}

Expr polygamma(Expr n, Expr x) {
  Expr y = pow(n.like(-1), n + 1) * exp(lgamma(n + 1)) * zeta(n + 1, x);
  return (n == 0).select(digamma(x), (n == floor(n)).select(y, y.like(NAN)));
}

//===----------------------------------------------------------------------===//
// Bessel functions
//===----------------------------------------------------------------------===//

/// Computes `exp(-a) * I1(a)` by the power series for a small `a`, and by the
/// asymptotic series for a large one.
Expr besselI1e(Expr a) {
  constexpr double kSwitch = 20;
  SmallVector<double> near{0.5}, far{1};
  for (int k = 1; k < 40; ++k)
    near.push_back(near.back() / (4 * k * (k + 1)));
  for (int k = 1; k < 25; ++k)
    far.push_back(far.back() * ((2 * k - 1) * (2 * k - 1) - 4) / (8 * k));
  Expr isNear = a < kSwitch, edge = a.like(kSwitch);
  Expr small = isNear.select(a, edge), large = isNear.select(edge, a);
  return isNear.select(small * exp(-small) * polynomial(small * small, near),
                       polynomial(1 / large, far) / sqrt(2 * pi * large));
}

} // namespace

void addSpecialConverters(Converters &converters) {
  auto add = [&]<typename... Rest>(StringRef name,
                                   Expr (*function)(Expr, Rest...)) {
    converters.addElementwise(
        name, 1 + sizeof...(Rest), Elements::Floats, [function](ForeignOp op) {
          auto wide = [&](size_t number) {
            return op.operand(number).convert(op.builder.getF64Type());
          };
          return function(wide(0), Rest(wide(1))...)
              .convert(op.operand(0).elementType());
        });
  };
  add("chlo.lgamma", lgamma);
  add("chlo.digamma", digamma);
  add("chlo.polygamma", polygamma);
  add("chlo.zeta", zeta);
  add("chlo.bessel_i1e", +[](Expr x) { return odd(x, besselI1e); });
  converters.addFunction(
      "chlo.erf_inv", Elements::Floats,
      +[](Expr x) { return odd(widen(x), erfInv).convert(x.elementType()); });
}

} // namespace distopt::stablehlo
