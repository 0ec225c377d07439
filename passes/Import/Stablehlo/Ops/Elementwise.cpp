// Converts the elementwise ops that are one op of `nn`, or nearly.

#include "Bits.h"
#include "Families.h"
#include "distopt/NN/Notation.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt::stablehlo {
using namespace nn::notation;

template <typename Op>
static Expr unary(Expr x) {
  return x.apply<Op>();
}

/// StableHLO adds and multiplies booleans too.
template <typename Op, typename BoolOp = Op>
static Expr binary(Expr lhs, Expr rhs) {
  return lhs.elementType().isInteger(1) ? lhs.apply<BoolOp>(Value(rhs))
                                        : lhs.apply<Op>(Value(rhs));
}

/// Returns an operand with the result's shape, though it may be a scalar.
static Expr broadcastOperand(ForeignOp op, size_t number) {
  Expr value = op.operand(number);
  return value.rank() == 0 ? value.broadcast(op.shape()) : value;
}

static FailureOr<Expr> compare(ForeignOp op) {
  std::optional<Comparison> comparison =
      symbolizeComparison(keywordOf(op.op, "comparison_direction").lower());
  if (!comparison)
    return op.refuse("needs a comparison_direction");
  if (keywordOf(op.op, "compare_type") != "TOTALORDER")
    return op.operand(0).compare(*comparison, op.operand(1));
  if (op.requireOperands(2, Elements::Floats))
    return failure();
  Expr lhs = totalOrderKey(op.operand(0));
  return lhs.compare(*comparison, totalOrderKey(op.operand(1)));
}

/// Zeros keep their signs, and NaN stays NaN.
static Expr sign(Expr x) {
  return (x > 0).select(x.like(1), (x < 0).select(x.like(-1), x));
}

/// A negative power of an integer rounds to zero, unless the base is 1 or -1.
static FailureOr<Expr> power(ForeignOp op) {
  Expr base = op.operand(0), exponent = op.operand(1);
  if (holdsFloats(base))
    return pow(base, exponent);
  if (op.requireOperands(2, Elements::Integers))
    return failure();
  return unsignedPower(base, exponent)
      .onlyWhere((exponent >= 0) | (abs(base) == 1));
}

void addElementwiseConverters(Converters &converters) {
  using enum Elements;
  auto add = [&](StringRef name, auto *function) {
    converters.addFunction(name, Any, function);
  };
  add("abs", &unary<AbsOp>);
  add("cosine", &unary<CosOp>);
  add("exponential", &unary<ExpOp>);
  add("exponential_minus_one", &unary<Expm1Op>);
  add("floor", &unary<FloorOp>);
  add("log", &unary<LogOp>);
  add("log_plus_one", &unary<Log1pOp>);
  add("logistic", &unary<SigmoidOp>);
  add("negate", &unary<NegOp>);
  add("not", &unary<NotOp>);
  add("rsqrt", &unary<RsqrtOp>);
  add("sine", &unary<SinOp>);
  add("sqrt", &unary<SqrtOp>);
  add("tanh", &unary<TanhOp>);
  add("add", &binary<AddOp, OrOp>);
  add("and", &binary<AndOp>);
  add("atan2", &binary<Atan2Op>);
  add("divide", &binary<DivOp>);
  add("maximum", &binary<MaxOp>);
  add("minimum", &binary<MinOp>);
  add("multiply", &binary<MulOp, AndOp>);
  add("or", &binary<OrOp>);
  add("remainder", &binary<RemOp>);
  add("shift_left", &binary<ShlOp>);
  add("shift_right_arithmetic", &binary<SarOp>);
  add("shift_right_logical", &binary<ShrOp>);
  add("subtract", &binary<SubOp>);
  add("xor", &binary<XorOp>);
  add("sign", sign);
  add("chlo.erf", &unary<ErfOp>);
  add("chlo.erfc", &unary<ErfcOp>);
  add("chlo.square", +[](Expr x) { return x * x; });

  auto addOfFloats = [&](StringRef name, Expr (*function)(Expr)) {
    converters.addFunction(name, Floats, function);
  };
  addOfFloats("tan", unary<TanOp>);
  addOfFloats("chlo.tan", unary<TanOp>);
  addOfFloats("chlo.asin", unary<AsinOp>);
  addOfFloats("chlo.acos", unary<AcosOp>);
  addOfFloats("chlo.atan", unary<AtanOp>);
  addOfFloats("chlo.sinh", unary<SinhOp>);
  addOfFloats("chlo.cosh", unary<CoshOp>);
  addOfFloats("chlo.asinh", unary<AsinhOp>);
  addOfFloats("chlo.acosh", unary<AcoshOp>);
  addOfFloats("chlo.atanh", unary<AtanhOp>);
  addOfFloats("is_finite", [](Expr x) { return abs(x) < HUGE_VAL; });
  addOfFloats("real", [](Expr x) { return x; });
  addOfFloats("imag", [](Expr x) { return x.like(0); });

  converters.addElementwise("compare", 2, Any, compare);
  converters.addElementwise("power", 2, Any, power);
  converters.addElementwise("convert", 1, Any, [](ForeignOp op) {
    return op.operand(0).convert(op.type().getElementType());
  });
  converters.addElementwise("select", 3, Any, [](ForeignOp op) {
    return broadcastOperand(op, 0).select(op.operand(1), op.operand(2));
  });
  converters.addElementwise("clamp", 3, Any, [](ForeignOp op) {
    Expr raised = max(op.operand(1), broadcastOperand(op, 0));
    return min(raised, broadcastOperand(op, 2));
  });
}

} // namespace distopt::stablehlo
