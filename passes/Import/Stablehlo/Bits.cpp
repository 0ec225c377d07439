// The ops that look at the bits of integers and of floats.

#include "Bits.h"

#include "Formulas.h"

using namespace mlir;

namespace distopt {
using namespace formulas;

Expr totalOrderKey(Expr x) {
  Expr bits = bitsOf(widen(x));
  return (bits < 0).select(bits ^ ~signMask(bits), bits);
}

Expr unsignedPower(Expr base, Expr exponent) {
  Expr power = base.like(1);
  for (int bit = 0; bit < widthOf(base); ++bit) {
    Expr isSet = (exponent & mask(exponent, uint64_t{1} << bit)) != 0;
    power = isSet.select(power * base, power);
    base = base * base;
  }
  return power;
}

/// Long multiplication with two digits.
Expr unsignedHighProduct(Expr x, Expr y) {
  int half = widthOf(x) / 2;
  auto low = [&](Expr value) { return value & mask(x, llvm::maxUIntN(half)); };
  auto high = [&](Expr value) { return value >> half; };
  Expr first = high(x) * low(y) + high(low(x) * low(y));
  Expr second = low(x) * high(y) + low(first);
  return high(x) * high(y) + high(first) + high(second);
}

static Expr highProduct(ForeignOp op) {
  Expr x = integerOperand(op), y = integerOperand(op, 1);
  return unsignedHighProduct(x, y) - y.onlyWhere(x < 0) - x.onlyWhere(y < 0);
}

/// Counts within pairs, nibbles and bytes, and adds the bytes by a product.
static Expr countOnes(Expr x) {
  constexpr uint64_t kEachByte = 0x0101010101010101;
  auto each = [&](uint64_t byte) { return mask(x, byte * kEachByte); };
  Expr pairs = x - ((x >> 1) & each(0x55));
  Expr nibbles = (pairs & each(0x33)) + ((pairs >> 2) & each(0x33));
  Expr bytes = (nibbles + (nibbles >> 4)) & each(0x0f);
  return (bytes * each(1)) >> (widthOf(x) - 8);
}

static Expr countLeadingZeros(ForeignOp op) {
  Expr x = integerOperand(op);
  for (int distance = 1; distance < widthOf(x); distance *= 2)
    x = x | (x >> distance);
  return countOnes(~x);
}

/// For each piece along the last dim, where it starts in its wider element.
static Expr offsetsOfPieces(Expr pieces, int width) {
  return Expr::iota(pieces.getBuilder(), pieces.shape(), pieces.rank() - 1)
             .convert(pieces.elementType()) *
         width;
}

/// The narrower type has one more dim, along which the low bits come first.
static Expr bitcastConvert(ForeignOp op) {
  Expr x = op.operand(0);
  Type element = op.type().getElementType();
  int from = widthOf(x), to = static_cast<int>(element.getIntOrFloatBitWidth());
  if (from == to)
    return x.bitcast(element);
  if (from == 1 || to == 1)
    throw Error("is not supported between i1 and other types");
  Shape narrow = from < to ? x.shape() : op.shape();
  Shape expected = from < to ? op.shape() : x.shape();
  expected.push_back(std::max(from, to) / std::min(from, to));
  if (narrow != expected)
    throw Error("needs the shape ", toString(expected),
                " for its narrower type");

  Type integer = op.builder.getIntegerType(to);
  int64_t last = std::ssize(narrow) - 1;
  if (from < to) {
    Expr pieces = zeroExtend(bitsOf(x), integer);
    return pieces.apply<nn::ShlOp>(offsetsOfPieces(pieces, from))
        .sum(last)
        .bitcast(element);
  }
  Expr pieces = bitsOf(x).repeat(narrow, last);
  return pieces.apply<nn::ShrOp>(offsetsOfPieces(pieces, to))
      .convert(integer)
      .bitcast(element);
}

/// Clears the low bits of floats, rounding to the nearest and ties to even.
static Expr roundAwayBits(Expr x, int count) {
  Expr bits = bitsOf(x);
  Expr isOdd = (bits >> count) & bits.like(1);
  Expr raised = bits + mask(bits, llvm::maxUIntN(count) / 2) + isOdd;
  return (raised >> count << count).bitcast(x.elementType());
}

static Expr reducePrecision(ForeignOp op) {
  Expr x = floatOperand(op), y = x;
  int64_t exponent = op.integer("exponent_bits"),
          mantissa = op.integer("mantissa_bits");
  if (exponent < 1 || mantissa < 0)
    throw Error("needs at least 1 exponent bit and 0 mantissa bits");
  int64_t ownMantissa =
              cast<FloatType>(x.elementType()).getFPMantissaWidth() - 1,
          ownExponent = widthOf(x) - 1 - ownMantissa;
  if (mantissa >= ownMantissa && exponent >= ownExponent)
    return x;
  if (mantissa < ownMantissa)
    y = roundAwayBits(x, static_cast<int>(ownMantissa - mantissa));
  if (exponent < ownExponent) {
    int bias = (1 << (exponent - 1)) - 1;
    y = (abs(y) >= std::ldexp(1, bias + 1)).select(y * HUGE_VAL, y);
    y = (abs(y) < std::ldexp(1, 1 - bias)).select(y * 0, y);
  }
  // Bits have no gradient, so a zero brings that of `x`.
  Expr zero = x.apply<nn::StopGradientOp>() - x;
  return (abs(x) < HUGE_VAL).select(y.apply<nn::StopGradientOp>() - zero, x);
}

static Expr nextAfter(ForeignOp op) {
  Expr x = floatOperand(op), toward = floatOperand(op, 1), bits = bitsOf(x);
  Expr least = (bitsOf(toward) & signMask(bits)) + 1;
  Expr neighbour = ((x < toward) == (x > 0)).select(bits + 1, bits - 1);
  Expr next = (x == 0).select(least, neighbour).bitcast(x.elementType());
  return ((x < toward) | (x > toward)).select(next, (x != x).select(x, toward));
}

void addBitConverters(Converters &converters) {
  addConverter(converters, "popcnt",
               [](ForeignOp op) { return countOnes(integerOperand(op)); });
  addConverter(converters, "count_leading_zeros", countLeadingZeros);
  addConverter(converters, "bitcast_convert", bitcastConvert);
  addConverter(converters, "reduce_precision", reducePrecision);
  addFormula(converters, "chlo.mulhi", highProduct);
  addFormula(converters, "chlo.next_after", nextAfter);
}

} // namespace distopt
