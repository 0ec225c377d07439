// Converts the `stablehlo.unsigned_` ops, which `makeSignless` creates, to the
// signed ops of `nn`.

#include "Bits.h"
#include "Families.h"
#include "distopt/NN/Notation.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace distopt::stablehlo {
using namespace nn::notation;

/// Turns the unsigned order into the signed one, and back. A constant stays
/// a constant, so that the initial value of a reduction is recognised.
static Expr flipSign(Expr x) {
  if (APInt known; matchPattern(Value(x), m_ConstantInt(&known)))
    return mask(x, (known ^ APInt::getSignMask(widthOf(x))).getZExtValue());
  return x ^ signMask(x);
}

/// Half of `x` has no sign, and twice its quotient is at most one too small.
static Expr quotient(Expr x, Expr y) {
  Expr estimate = (((x >> 1) / y) << 1).onlyWhere(y > 0);
  Expr fitsAgain = flipSign(x - estimate * y) >= flipSign(y);
  return (y == 0).select(x.like(-1), fitsAgain.select(estimate + 1, estimate));
}

static Expr convertFromUnsigned(ForeignOp op) {
  Expr x = op.operand(0);
  Type element = op.type().getElementType();
  if (!isa<FloatType>(element))
    return zeroExtend(x, element);
  if (widthOf(x) < 64)
    return zeroExtend(x, op.builder.getIntegerType(2 * widthOf(x)))
        .convert(element);
  // The bit that halving drops still decides a tie.
  Expr half = (x >> 1) | (x & x.like(1));
  return (x < 0).select(half.convert(element) * 2, x.convert(element));
}

/// The result saturates at both ends, because the signed conversion of each
/// half of the range does.
static FailureOr<Expr> convertToUnsigned(ForeignOp op) {
  Expr x = widen(op.operand(0));
  Type element = op.type().getElementType();
  if (!element.isInteger())
    return op.refuse("needs a result of integers");
  Expr lower = x.convert(element);
  double middle = std::ldexp(1, widthOf(lower) - 1);
  return (x >= middle)
      .select(flipSign((x - middle).convert(element)),
              max(lower, lower.like(0)));
}

/// An index that does not fit an i64 is as far out of range as the largest.
static Expr toIndex(Expr x) {
  Expr index = zeroExtend(x, x.getBuilder().getI64Type());
  return widthOf(x) < 64 ? index : (x < 0).select(~signMask(x), x);
}

void addUnsignedConverters(Converters &converters) {
  using enum Elements;
  auto unary = [&](StringRef name, Expr (*function)(Expr)) {
    converters.addFunction(name, Integers, function);
  };
  auto binary = [&](StringRef name, Expr (*function)(Expr, Expr)) {
    converters.addFunction(name, Integers, function);
  };
  unary("unsigned_flip", flipSign);
  unary("unsigned_index", toIndex);
  unary("unsigned_abs", [](Expr x) { return x; });
  unary("unsigned_sign",
        [](Expr x) { return (x != 0).convert(x.elementType()); });
  binary("unsigned_divide", quotient);
  binary("unsigned_remainder",
         [](Expr x, Expr y) { return x - quotient(x, y) * y; });
  binary("unsigned_power", unsignedPower);
  binary("unsigned_mulhi", unsignedHighProduct);
  converters.addElementwise("unsigned_convert_from", 1, Integers,
                            convertFromUnsigned);
  converters.addElementwise("unsigned_convert_to", 1, Floats,
                            convertToUnsigned);
}

} // namespace distopt::stablehlo
