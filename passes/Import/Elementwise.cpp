#include "ForeignOp.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt {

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
  if (op.keyword("compare_type") == "TOTALORDER")
    throw Error("is not supported with TOTALORDER");
  return op.operand(0).compare(*comparison, op.operand(1));
}

/// Zeros keep their signs, and NaN stays NaN.
static Expr sign(ForeignOp op) {
  Expr x = op.operand(0);
  Expr ifNotPositive = x.compare(Comparison::lt, 0).select(x.like(-1), x);
  return x.compare(Comparison::gt, 0).select(x.like(1), ifNotPositive);
}

static Expr isFinite(ForeignOp op) {
  Expr x = op.operand(0);
  if (!isa<FloatType>(x.elementType()))
    throw Error("needs floats");
  return x.apply<AbsOp>().compare(Comparison::lt, HUGE_VAL);
}

void addElementwiseConverters(Converters &converters) {
  auto add = [&](StringRef name, auto build) {
    addConverter(converters, name, build);
  };
  add("abs", unary<AbsOp>);
  add("cosine", unary<CosOp>);
  add("exponential", unary<ExpOp>);
  add("floor", unary<FloorOp>);
  add("log", unary<LogOp>);
  add("logistic", unary<SigmoidOp>);
  add("negate", unary<NegOp>);
  add("not", unary<NotOp>);
  add("rsqrt", unary<RsqrtOp>);
  add("sine", unary<SinOp>);
  add("sqrt", unary<SqrtOp>);
  add("tanh", unary<TanhOp>);
  add("add", binary<AddOp, OrOp>);
  add("and", binary<AndOp>);
  add("divide", binary<DivOp>);
  add("maximum", binary<MaxOp>);
  add("minimum", binary<MinOp>);
  add("multiply", binary<MulOp, AndOp>);
  add("or", binary<OrOp>);
  add("power", binary<PowOp>);
  add("remainder", binary<RemOp>);
  add("subtract", binary<SubOp>);
  add("xor", binary<XorOp>);
  add("compare", compare);
  add("is_finite", isFinite);
  add("sign", sign);
  add("ceil", [](ForeignOp op) { return -(-op.operand(0)).apply<FloorOp>(); });
  add("convert", [](ForeignOp op) {
    return op.operand(0).convert(op.type().getElementType());
  });
  add("select", [](ForeignOp op) {
    return spread(op, 0).select(op.operand(1), op.operand(2));
  });
  add("clamp", [](ForeignOp op) {
    return op.operand(1)
        .apply<MaxOp>(Value(spread(op, 0)))
        .apply<MinOp>(Value(spread(op, 2)));
  });
  converters["chlo.erf"] = [](ForeignOp op) -> SmallVector<Value, 1> {
    return {unary<ErfOp>(op)};
  };
  converters["chlo.square"] = [](ForeignOp op) -> SmallVector<Value, 1> {
    return {op.operand(0) * op.operand(0)};
  };
}

} // namespace distopt
