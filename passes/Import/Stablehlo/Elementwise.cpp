#include "Bits.h"
#include "Formulas.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt {
using namespace formulas;

template <typename Op>
static Expr unary(ForeignOp op) {
  return op.operand(0).apply<Op>();
}

/// StableHLO adds and multiplies booleans too.
template <typename Op, typename BoolOp = Op>
static Expr binary(ForeignOp op) {
  Expr lhs = op.operand(0);
  Value rhs = op.operand(1);
  return lhs.elementType().isInteger(1) ? lhs.apply<BoolOp>(rhs)
                                        : lhs.apply<Op>(rhs);
}

/// An operand that may be a scalar.
static Expr spread(ForeignOp op, size_t number) {
  Expr value = op.operand(number);
  return value.rank() == 0 ? value.broadcast(op.shape()) : value;
}

static Expr compare(ForeignOp op) {
  std::optional<Comparison> comparison =
      symbolizeComparison(op.keyword("comparison_direction").lower());
  if (!comparison)
    throw Error("needs a comparison_direction");
  if (op.keyword("compare_type") != "TOTALORDER")
    return op.operand(0).compare(*comparison, op.operand(1));
  Expr lhs = totalOrderKey(floatOperand(op));
  return lhs.compare(*comparison, totalOrderKey(floatOperand(op, 1)));
}

/// Zeros keep their signs, and NaN stays NaN.
static Expr sign(ForeignOp op) {
  Expr x = op.operand(0);
  return (x > 0).select(x.like(1), (x < 0).select(x.like(-1), x));
}

/// A negative power of an integer rounds to zero, unless that is 1 or -1.
static Expr power(ForeignOp op) {
  if (holdsFloats(op.operand(0)))
    return binary<PowOp>(op);
  Expr base = integerOperand(op), exponent = integerOperand(op, 1);
  return unsignedPower(base, exponent)
      .onlyWhere((exponent >= 0) | (abs(base) == 1));
}

void addElementwiseConverters(Converters &converters) {
  auto add = [&](StringRef name, auto build) {
    addConverter(converters, name, build);
  };
  add("abs", unary<AbsOp>);
  add("cosine", unary<CosOp>);
  add("exponential", unary<ExpOp>);
  add("exponential_minus_one", unary<Expm1Op>);
  add("floor", unary<FloorOp>);
  add("log", unary<LogOp>);
  add("log_plus_one", unary<Log1pOp>);
  add("logistic", unary<SigmoidOp>);
  add("negate", unary<NegOp>);
  add("not", unary<NotOp>);
  add("rsqrt", unary<RsqrtOp>);
  add("sine", unary<SinOp>);
  add("sqrt", unary<SqrtOp>);
  add("tanh", unary<TanhOp>);
  add("add", binary<AddOp, OrOp>);
  add("and", binary<AndOp>);
  add("atan2", binary<Atan2Op>);
  add("divide", binary<DivOp>);
  add("maximum", binary<MaxOp>);
  add("minimum", binary<MinOp>);
  add("multiply", binary<MulOp, AndOp>);
  add("or", binary<OrOp>);
  add("remainder", binary<RemOp>);
  add("shift_left", binary<ShlOp>);
  add("shift_right_arithmetic", binary<SarOp>);
  add("shift_right_logical", binary<ShrOp>);
  add("subtract", binary<SubOp>);
  add("xor", binary<XorOp>);
  add("compare", compare);
  add("power", power);
  add("sign", sign);
  add("is_finite",
      [](ForeignOp op) { return abs(floatOperand(op)) < HUGE_VAL; });
  add("real", [](ForeignOp op) { return floatOperand(op); });
  add("imag", [](ForeignOp op) { return floatOperand(op).like(0); });
  add("convert", [](ForeignOp op) {
    return op.operand(0).convert(op.type().getElementType());
  });
  add("select", [](ForeignOp op) {
    return spread(op, 0).select(op.operand(1), op.operand(2));
  });
  add("clamp", [](ForeignOp op) {
    Expr raised = max(op.operand(1), spread(op, 0));
    return min(raised, spread(op, 2));
  });
  addFormula(converters, "chlo.erf", unary<ErfOp>);
  addFormula(converters, "chlo.erfc", unary<ErfcOp>);
  addFormula(converters, "chlo.square",
             [](ForeignOp op) { return op.operand(0) * op.operand(0); });
}

} // namespace distopt
