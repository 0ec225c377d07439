// What the elementwise ops do to one element. Operands and results are of
// their tensors' compute types.

#include "ExternalModels.h"
#include "distopt/Exec/Scalars.h"
#include "distopt/NN/NN.h"
#include "distopt/Support/Random.h"

using namespace mlir;
using namespace mlir::arith;
using distopt::exec::buildCombine;
using distopt::exec::buildConstant;
using distopt::exec::buildInteger;

namespace distopt::nn {

/// Defines the lowering of `Op` by a body that sees the `op`, a builder `b` and
/// the operands' elements `x`.
#define SCALAR(Op)                                                             \
  static Value scalarOf(Op op, ImplicitLocOpBuilder &b, ValueRange x);         \
  static Value elementOf(Op op, exec::KernelBuilder &kernel,                   \
                         const exec::Indices &at) {                            \
    return scalarOf(op, kernel.body(),                                         \
                    kernel.elements(op->getOperands(), at));                   \
  }                                                                            \
  static Value scalarOf([[maybe_unused]] Op op, ImplicitLocOpBuilder &b,       \
                        ValueRange x)

static bool isFloat(Value value) { return isa<FloatType>(value.getType()); }

template <typename FloatOp, typename IntegerOp>
static Value byType(ImplicitLocOpBuilder &b, ValueRange x) {
  if (isFloat(x[0]))
    return FloatOp::create(b, x);
  return IntegerOp::create(b, x);
}

static Value like(ImplicitLocOpBuilder &b, Value other, double value) {
  return buildConstant(b, other.getType(), value);
}

static Value choose(ImplicitLocOpBuilder &b, Value condition, Value ifTrue,
                    Value ifFalse) {
  return arith::SelectOp::create(b, condition, ifTrue, ifFalse);
}

static Value compare(ImplicitLocOpBuilder &b, Comparison comparison, Value lhs,
                     Value rhs) {
  using F = CmpFPredicate;
  using I = CmpIPredicate;
  auto which = static_cast<size_t>(comparison);
  if (isFloat(lhs))
    return CmpFOp::create(
        b, std::array{F::OEQ, F::UNE, F::OLT, F::OLE, F::OGT, F::OGE}[which],
        lhs, rhs);
  auto predicates =
      lhs.getType().isInteger(1)
          ? std::array{I::eq, I::ne, I::ult, I::ule, I::ugt, I::uge}
          : std::array{I::eq, I::ne, I::slt, I::sle, I::sgt, I::sge};
  return CmpIOp::create(b, predicates[which], lhs, rhs);
}

static Value negate(ImplicitLocOpBuilder &b, Value x) {
  if (isFloat(x))
    return NegFOp::create(b, x);
  return SubIOp::create(b, like(b, x, 0), x);
}

/// Divides without the two traps of the hardware. A division by 0 gives -1, and
/// the least integer divided by -1 wraps.
static Value divideIntegers(ImplicitLocOpBuilder &b, Value x, Value y) {
  Value minusOne = like(b, x, -1);
  Value byZero = compare(b, Comparison::eq, y, like(b, x, 0));
  Value byMinusOne = compare(b, Comparison::eq, y, minusOne);
  Value traps = OrIOp::create(b, byZero, byMinusOne);
  Value quotient = DivSIOp::create(b, x, choose(b, traps, like(b, x, 1), y));
  return choose(b, byZero, minusOne,
                choose(b, byMinusOne, negate(b, x), quotient));
}

SCALAR(NegOp) { return negate(b, x[0]); }
SCALAR(FloorOp) { return math::FloorOp::create(b, x); }
SCALAR(ExpOp) { return math::ExpOp::create(b, x); }
SCALAR(LogOp) { return math::LogOp::create(b, x); }
SCALAR(SqrtOp) { return math::SqrtOp::create(b, x); }
SCALAR(RsqrtOp) { return math::RsqrtOp::create(b, x); }
SCALAR(SinOp) { return math::SinOp::create(b, x); }
SCALAR(CosOp) { return math::CosOp::create(b, x); }
SCALAR(TanhOp) { return math::TanhOp::create(b, x); }
SCALAR(ErfOp) { return math::ErfOp::create(b, x); }
SCALAR(ErfcOp) { return math::ErfcOp::create(b, x); }
SCALAR(Atan2Op) { return math::Atan2Op::create(b, x); }
SCALAR(PowOp) { return math::PowFOp::create(b, x); }
SCALAR(AddOp) { return byType<AddFOp, AddIOp>(b, x); }
SCALAR(SubOp) { return byType<SubFOp, SubIOp>(b, x); }
SCALAR(MulOp) { return exec::buildProduct(b, x[0], x[1]); }
SCALAR(MaxOp) { return buildCombine(b, Reduction::Max, x[0], x[1]); }
SCALAR(MinOp) { return buildCombine(b, Reduction::Min, x[0], x[1]); }
SCALAR(AndOp) { return AndIOp::create(b, x); }
SCALAR(OrOp) { return OrIOp::create(b, x); }
SCALAR(XorOp) { return XOrIOp::create(b, x); }
SCALAR(NotOp) { return XOrIOp::create(b, x[0], like(b, x[0], -1)); }
SCALAR(CompareOp) { return compare(b, op.getComparison(), x[0], x[1]); }
SCALAR(SelectOp) { return choose(b, x[0], x[1], x[2]); }

SCALAR(AbsOp) {
  if (isFloat(x[0]))
    return math::AbsFOp::create(b, x);
  return MaxSIOp::create(b, x[0], negate(b, x[0]));
}

SCALAR(SigmoidOp) {
  Value one = like(b, x[0], 1);
  Value odds = math::ExpOp::create(b, negate(b, x[0]));
  return DivFOp::create(b, one, AddFOp::create(b, one, odds));
}

// `log1p` and `expm1` round `u` once, and then divide that error out again,
// since `log(u) / (u - 1)` hardly changes near 1 (Kahan). Unlike libm's
// functions, these formulas vectorise.

SCALAR(Log1pOp) {
  Value one = like(b, x[0], 1), u = AddFOp::create(b, one, x[0]);
  Value rounded = SubFOp::create(b, u, one), log = math::LogOp::create(b, u);
  Value corrected = MulFOp::create(b, log, DivFOp::create(b, x[0], rounded));
  Value isExact = compare(b, Comparison::eq, rounded, x[0]);
  Value isTiny = compare(b, Comparison::eq, u, one);
  return choose(b, isTiny, x[0], choose(b, isExact, log, corrected));
}

SCALAR(Expm1Op) {
  Value one = like(b, x[0], 1), u = math::ExpOp::create(b, x);
  Value rounded = SubFOp::create(b, u, one), log = math::LogOp::create(b, u);
  Value corrected = MulFOp::create(b, rounded, DivFOp::create(b, x[0], log));
  Value cancels = compare(b, Comparison::lt, math::AbsFOp::create(b, x), one);
  Value isTiny = compare(b, Comparison::eq, u, one);
  return choose(b, isTiny, x[0], choose(b, cancels, corrected, rounded));
}

/// Hardware shifts by less than the width, so a longer shift is done as two.
template <typename Op>
static Value shift(ImplicitLocOpBuilder &b, Value x, Value amount) {
  Value most = like(b, x, x.getType().getIntOrFloatBitWidth() - 1);
  Value isLong = CmpIOp::create(b, CmpIPredicate::ugt, amount, most);
  Value shifted = Op::create(b, x, choose(b, isLong, most, amount));
  return choose(b, isLong, Op::create(b, shifted, like(b, x, 1)), shifted);
}

SCALAR(ShlOp) { return shift<ShLIOp>(b, x[0], x[1]); }
SCALAR(ShrOp) { return shift<ShRUIOp>(b, x[0], x[1]); }
SCALAR(SarOp) { return shift<ShRSIOp>(b, x[0], x[1]); }

SCALAR(DivOp) {
  return isFloat(x[0]) ? DivFOp::create(b, x) : divideIntegers(b, x[0], x[1]);
}

SCALAR(RemOp) {
  if (isFloat(x[0]))
    return RemFOp::create(b, x);
  Value multiple = MulIOp::create(b, divideIntegers(b, x[0], x[1]), x[1]);
  return SubIOp::create(b, x[0], multiple);
}

SCALAR(HashOp) {
  auto bitsOf = [&](uint64_t value) {
    return buildInteger(b, static_cast<int64_t>(value));
  };
  Value counter = AddIOp::create(b, x[1], bitsOf(1));
  Value bits = AddIOp::create(
      b, x[0], MulIOp::create(b, counter, bitsOf(splitmix::kIncrement)));
  for (auto [shift, multiplier] : splitmix::kRounds) {
    bits = XOrIOp::create(b, bits, ShRUIOp::create(b, bits, bitsOf(shift)));
    bits = MulIOp::create(b, bits, bitsOf(multiplier));
  }
  return bits;
}

static Value floatToInteger(ImplicitLocOpBuilder &b, Value x, Type to) {
  double limit =
      std::ldexp(1, static_cast<int>(to.getIntOrFloatBitWidth()) - 1);
  Value high = compare(b, Comparison::ge, x, like(b, x, limit));
  Value low = compare(b, Comparison::le, x, like(b, x, -limit));
  Value fits =
      compare(b, Comparison::lt, math::AbsFOp::create(b, x), like(b, x, limit));
  Value rounded = FPToSIOp::create(b, to, choose(b, fits, x, like(b, x, 0)));
  Value least = buildConstant(b, identityOf(Reduction::Max, to));
  Value most = buildConstant(b, identityOf(Reduction::Min, to));
  return choose(b, high, most, choose(b, low, least, rounded));
}

static Value converted(ImplicitLocOpBuilder &b, Value value, Type to) {
  Type from = value.getType();
  Type computed = computeType(to);
  if (from == to)
    return value;
  if (to.isInteger(1))
    return compare(b, Comparison::ne, value, like(b, value, 0));
  if (from.isInteger(1))
    return choose(b, value, buildConstant(b, to, 1), buildConstant(b, to, 0));
  if (isa<FloatType>(to))
    return isFloat(value) ? exec::buildFloatCast(b, value, computed)
                          : SIToFPOp::create(b, computed, value);
  if (isFloat(value))
    return floatToInteger(b, value, to);
  if (from.getIntOrFloatBitWidth() < to.getIntOrFloatBitWidth())
    return ExtSIOp::create(b, to, value);
  return TruncIOp::create(b, to, value);
}

SCALAR(ConvertOp) { return converted(b, x[0], op.getType().getElementType()); }
SCALAR(ConvertPiecesOp) {
  return converted(b, x[0], op.getType().getElementType());
}

SCALAR(BitcastOp) {
  Type from = op.getInput().getType().getElementType(),
       to = op.getType().getElementType();
  Value bits =
      b.createOrFold<arith::BitcastOp>(to, exec::buildFloatCast(b, x[0], from));
  return exec::buildFloatCast(b, bits, computeType(to));
}

void attachElementwise(MLIRContext &context) {
  exec::attach<exec::AsElements, NegOp, FloorOp, ExpOp, LogOp, SqrtOp, RsqrtOp,
               SinOp, CosOp, TanhOp, ErfOp, ErfcOp, Atan2Op, PowOp, AddOp,
               SubOp, MulOp, MaxOp, MinOp, AndOp, OrOp, XorOp, NotOp, CompareOp,
               SelectOp, AbsOp, SigmoidOp, Log1pOp, Expm1Op, ShlOp, ShrOp,
               SarOp, DivOp, RemOp, HashOp, ConvertOp, ConvertPiecesOp,
               BitcastOp>(context);
}

} // namespace distopt::nn
