// Rewrites the scalar ops of a `linalg` body in terms of the smaller set that
// both back ends support.

#include "StructuredScalars.h"

#include "distopt/Exec/Scalars.h"
#include "distopt/Linalg/Structure.h"

using namespace mlir;
using namespace mlir::arith;
using distopt::exec::buildConstant;
using distopt::exec::buildFloatCast;

namespace distopt::structured {

namespace {

class ScalarBuilder {
public:
  ScalarBuilder(ImplicitLocOpBuilder &builder, Operation *op, ValueRange x)
      : b(builder), op(op), x(x) {}

  SmallVector<Value, 1> build() {
    SmallVector<Value, 1> results;
    if (Value rewritten = rewrite())
      results = {rewritten};
    else
      results = copy(x)->getResults();
    for (auto [value, type] : llvm::zip(results, op->getResultTypes()))
      if (isa<FloatType>(type))
        value = buildFloatCast(b, buildFloatCast(b, value, type),
                               nn::computeType(type));
    return results;
  }

private:
  Type inKernel(Type type) const {
    return type.isIndex() ? b.getI64Type() : nn::computeType(type);
  }
  Type resultType() const { return inKernel(op->getResult(0).getType()); }
  Value like(Value other, double value) {
    return buildConstant(b, other.getType(), value);
  }
  Value choose(Value condition, Value ifTrue, Value ifFalse) {
    return SelectOp::create(b, condition, ifTrue, ifFalse);
  }
  Value is(Value integer, CmpIPredicate predicate, double other) {
    return CmpIOp::create(b, predicate, integer, like(integer, other));
  }
  Value isNaN(Value value) {
    return CmpFOp::create(b, CmpFPredicate::UNE, value, value);
  }
  Value negated(Value condition) {
    return XOrIOp::create(b, condition, like(condition, 1));
  }

  Operation *copy(ValueRange operands) {
    Operation *made = b.clone(*op);
    made->setOperands(operands);
    made->setDiscardableAttrs(ArrayRef<NamedAttribute>());
    for (Value result : made->getResults())
      result.setType(inKernel(result.getType()));
    return made;
  }

  /// Returns the op's replacement, or null if the op stays as it is.
  Value rewrite() {
    using F = CmpFPredicate;
    return TypeSwitch<Operation *, Value>(op)
        .Case([&](ConstantOp constant) {
          if (constant.getType().isIndex())
            return exec::buildInteger(
                b, cast<IntegerAttr>(constant.getValue()).getInt());
          return buildConstant(b, constant.getValue());
        })
        .Case<ExtFOp, TruncFOp>([&](auto) { return x[0]; })
        .Case<ExtSIOp, TruncIOp, IndexCastOp>(
            [&](auto) { return resize(x[0], resultType(), /*isSigned=*/true); })
        .Case<ExtUIOp, IndexCastUIOp>([&](auto) {
          return resize(x[0], resultType(), /*isSigned=*/false);
        })
        .Case<SIToFPOp, UIToFPOp>([&](auto) { return integerToFloat(); })
        .Case([&](BitcastOp bitcast) {
          return BitcastOp::create(
              b, bitcast.getType(),
              buildFloatCast(b, x[0], bitcast.getIn().getType()));
        })
        .Case([&](CmpFOp compare) {
          return compareFloats(compare.getPredicate());
        })
        .Case([&](CmpIOp) { return compareBools(); })
        .Case<MaxNumFOp, MinNumFOp>([&](auto) { return extremeNumber(); })
        .Case<MaxUIOp, MinUIOp>([&](auto) {
          Value isLess = CmpIOp::create(b, CmpIPredicate::ult, x[0], x[1]);
          return isa<MinUIOp>(op) ? choose(isLess, x[0], x[1])
                                  : choose(isLess, x[1], x[0]);
        })
        .Case<DivSIOp, RemSIOp, DivUIOp, RemUIOp>(
            [&](auto) { return copy({x[0], safeDivisor()})->getResult(0); })
        .Case<FloorDivSIOp, CeilDivSIOp>(
            [&](auto) { return roundedQuotient(); })
        .Case([&](math::FPowIOp) {
          return math::PowFOp::create(b, x[0],
                                      SIToFPOp::create(b, resultType(), x[1]));
        })
#if LLVM_VERSION_MAJOR >= 22
        .Case([&](math::ClampFOp) {
          return MaximumFOp::create(b, MinimumFOp::create(b, x[0], x[2]), x[1]);
        })
#endif
        .Case([&](math::IsNaNOp) { return isNaN(x[0]); })
        .Case<math::IsInfOp, math::IsFiniteOp>([&](auto) {
          Value magnitude = math::AbsFOp::create(b, x[0]);
          return CmpFOp::create(b, isa<math::IsInfOp>(op) ? F::OEQ : F::OLT,
                                magnitude, like(magnitude, HUGE_VAL));
        })
        .Default(Value());
  }

  Value resize(Value value, Type to, bool isSigned) {
    unsigned before = value.getType().getIntOrFloatBitWidth();
    unsigned after = to.getIntOrFloatBitWidth();
    if (before == after)
      return value;
    if (after == 1)
      return is(AndIOp::create(b, value, like(value, 1)), CmpIPredicate::ne, 0);
    if (before == 1) {
      Value set = buildConstant(b, to, isSigned ? -1 : 1);
      return choose(value, set, like(set, 0));
    }
    if (after < before)
      return TruncIOp::create(b, to, value);
    Value wide = ExtSIOp::create(b, to, value);
    if (isSigned)
      return wide;
    return AndIOp::create(b, wide, like(wide, llvm::maxUIntN(before)));
  }

  Value integerToFloat() {
    bool isSigned = isa<SIToFPOp>(op);
    Type from = x[0].getType();
    if (from.isInteger(64) || (isSigned && !from.isInteger(1)))
      return {};
    return SIToFPOp::create(b, resultType(),
                            resize(x[0], b.getI64Type(), isSigned));
  }

  Value compareBools() {
    if (!x[0].getType().isInteger(1))
      return {};
    // Extending the sign keeps both the signed and the unsigned order.
    Value lhs = resize(x[0], b.getI8Type(), /*isSigned=*/true);
    Value rhs = resize(x[1], b.getI8Type(), /*isSigned=*/true);
    return copy({lhs, rhs})->getResult(0);
  }

  /// Only the six comparisons of C are built.
  Value compareFloats(CmpFPredicate predicate) {
    using F = CmpFPredicate;
    if (predicate == F::AlwaysFalse)
      return buildConstant(b, b.getI1Type(), 0);
    if (llvm::is_contained({F::OEQ, F::UNE, F::OLT, F::OLE, F::OGT, F::OGE},
                           predicate))
      return CmpFOp::create(b, predicate, x[0], x[1]);
    if (predicate == F::ONE || predicate == F::ORD) {
      Value less = compareFloats(predicate == F::ONE ? F::OLT : F::OLE);
      return OrIOp::create(b, less, compareFloats(F::OGT));
    }
    static const std::map<F, F> kOpposites = {{F::UEQ, F::ONE},
                                              {F::ULT, F::OGE},
                                              {F::ULE, F::OGT},
                                              {F::UGT, F::OLE},
                                              {F::UGE, F::OLT},
                                              {F::UNO, F::ORD},
                                              {F::AlwaysTrue, F::AlwaysFalse}};
    return negated(compareFloats(kOpposites.at(predicate)));
  }

  /// Builds `maxnumf` or `minnumf`, in which a number wins over NaN.
  Value extremeNumber() {
    Value lhs = choose(isNaN(x[0]), x[1], x[0]);
    Value rhs = choose(isNaN(x[1]), x[0], x[1]);
    return exec::buildCombine(
        b, isa<MaxNumFOp>(op) ? Reduction::Max : Reduction::Min, lhs, rhs);
  }

  /// `arith` leaves open what a division by zero or an overflow gives, and the
  /// hardware would end the process. In both cases the divisor becomes one.
  Value safeDivisor() {
    Value traps = is(x[1], CmpIPredicate::eq, 0);
    if (!isa<DivUIOp, RemUIOp>(op)) {
      Value least =
          buildConstant(b, nn::identityOf(Reduction::Max, resultType()));
      Value isLeast = CmpIOp::create(b, CmpIPredicate::eq, x[0], least);
      traps = OrIOp::create(
          b, traps,
          AndIOp::create(b, isLeast, is(x[1], CmpIPredicate::eq, -1)));
    }
    return choose(traps, like(x[1], 1), x[1]);
  }

  Value roundedQuotient() {
    bool isFloor = isa<FloorDivSIOp>(op);
    Value divisor = safeDivisor();
    Value quotient = DivSIOp::create(b, x[0], divisor);
    Value isInexact =
        is(RemSIOp::create(b, x[0], divisor), CmpIPredicate::ne, 0);
    Value wentOtherWay =
        is(XOrIOp::create(b, x[0], divisor),
           isFloor ? CmpIPredicate::slt : CmpIPredicate::sge, 0);
    Value next = AddIOp::create(b, quotient, like(quotient, isFloor ? -1 : 1));
    return choose(AndIOp::create(b, isInexact, wentOtherWay), next, quotient);
  }

  ImplicitLocOpBuilder &b;
  Operation *op;
  ValueRange x;
};

} // namespace

SmallVector<Value, 1> buildScalarOp(ImplicitLocOpBuilder &builder,
                                    Operation *op, ValueRange operands) {
  return ScalarBuilder(builder, op, operands).build();
}

} // namespace distopt::structured
