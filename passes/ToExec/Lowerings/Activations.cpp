// Recognises the activations that a GEMM's epilogue has, after they have been
// decomposed into primitives. ReLU is one fixed pattern. GELU is spelled in
// many orders, so its ops are evaluated symbolically, as polynomials in the
// input x and in t = tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)).
//
// For example, (0.5 * x) * (1 + t) and x * ((t + 1) * 0.5) both evaluate to 0.5
// * x + 0.5 * x * t, which is GELU.

#include "Activations.h"

#include "mlir/IR/Matchers.h"

#include <numbers>

using namespace mlir;

namespace distopt::nn {
namespace {

/// Only `x > 0 ? x : 0` is a GEMM's ReLU. `max(x, 0)` and `x <= 0 ? 0 : x` keep
/// NaN, which cuBLASLt would hide.
std::optional<ActivationOps> findRelu(Value x) {
  if (!x.hasNUses(2))
    return std::nullopt;
  for (Operation *user : x.getUsers()) {
    auto select = dyn_cast<SelectOp>(user);
    if (!select || select.getIfTrue() != x ||
        !matchPattern(select.getIfFalse(), m_PosZeroFloat()))
      continue;
    auto test = select.getCondition().getDefiningOp<CompareOp>();
    if (test && test->hasOneUse() && test.getComparison() == Comparison::gt &&
        test.getLhs() == x && matchPattern(test.getRhs(), m_AnyZeroFloat()))
      return ActivationOps{Activation::Relu, {test, select}};
  }
  return std::nullopt;
}

/// A polynomial in the input `x` and in `t`, the tanh within its GELU. It maps
/// the powers of the two to a coefficient. All coefficients are positive, so no
/// order of evaluation has a cancellation that another order avoids.
using Polynomial = std::map<std::pair<int, int>, double>;

Polynomial add(Polynomial lhs, const Polynomial &rhs) {
  for (auto [powers, coefficient] : rhs)
    lhs[powers] += coefficient;
  return lhs;
}

Polynomial multiply(const Polynomial &lhs, const Polynomial &rhs) {
  Polynomial result;
  for (auto [left, a] : lhs)
    for (auto [right, b] : rhs)
      result[{left.first + right.first, left.second + right.second}] += a * b;
  return result;
}

/// Evaluates the users of `x` in order, until they add up to a GELU.
class GeluFinder {
public:
  explicit GeluFinder(Value x)
      : known{{x, {{{1, 0}, 1}}}},
        tolerance(std::ldexp(
            4, -static_cast<int>(cast<FloatType>(getElementTypeOrSelf(x))
                                     .getFPMantissaWidth()))) {
    pending.insert_range(x.getUsers());
  }

  std::optional<ActivationOps> run() {
    constexpr size_t kMostOps = 12;
    ActivationOps found{Activation::Gelu};
    while (!pending.empty() && found.ops.size() < kMostOps) {
      Operation *op = *llvm::min_element(
          pending, [](auto *a, auto *b) { return a->isBeforeInBlock(b); });
      pending.erase(op);
      found.ops.push_back(op);
      std::optional<Polynomial> value = evaluate(op);
      if (!value)
        break;
      if (pending.empty() && isNear(*value, {{{1, 0}, 0.5}, {{1, 1}, 0.5}}))
        return found;
      known[op->getResult(0)] = *value;
      pending.insert_range(op->getUsers());
    }
    return std::nullopt;
  }

private:
  /// Whether the polynomials are equal but for the rounding of the program's
  /// constants.
  bool isNear(const Polynomial &actual, const Polynomial &wanted) const {
    return std::ranges::equal(actual, wanted, [&](auto have, auto want) {
      return have.first == want.first &&
             std::abs(have.second / want.second - 1) <= tolerance;
    });
  }

  std::optional<Polynomial> evaluate(Operation *op) const {
    constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    SmallVector<Polynomial, 2> terms;
    for (Value operand : op->getOperands()) {
      APFloat constant(0.0);
      if (known.contains(operand))
        terms.push_back(known.at(operand));
      else if (matchPattern(operand, m_ConstantFloat(&constant)) &&
               constant.convertToDouble() > 0)
        terms.push_back({{{0, 0}, constant.convertToDouble()}});
      else
        return std::nullopt;
    }
    if (isa<AddOp>(op))
      return add(terms[0], terms[1]);
    if (isa<MulOp>(op))
      return multiply(terms[0], terms[1]);
    if (isa<PowOp>(op) && terms[1] == Polynomial{{{0, 0}, 3}})
      return multiply(terms[0], multiply(terms[0], terms[0]));
    if (isa<TanhOp>(op) &&
        isNear(terms[0], {{{1, 0}, kScale}, {{3, 0}, kScale * 0.044715}}))
      return Polynomial{{{0, 1}, 1}};
    return std::nullopt;
  }

  DenseMap<Value, Polynomial> known;
  double tolerance;
  /// The users of known values.
  SmallPtrSet<Operation *, 8> pending;
};

} // namespace

std::optional<ActivationOps> findActivationOf(Value input) {
  std::optional<ActivationOps> relu = findRelu(input);
  return relu ? relu : GeluFinder(input).run();
}

} // namespace distopt::nn
