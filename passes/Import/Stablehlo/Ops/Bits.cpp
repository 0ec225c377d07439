// Converts the ops that look at the bits of integers and of floats.

#include "Bits.h"

#include "Families.h"
#include "distopt/NN/Notation.h"

using namespace mlir;

namespace distopt::stablehlo {
using namespace nn::notation;

Expr mask(Expr integers, uint64_t pattern) {
  APInt bits = APInt(64, pattern).trunc(widthOf(integers));
  return Expr::splat(integers.getBuilder(), integers.type(),
                     IntegerAttr::get(integers.elementType(), bits));
}

Expr signMask(Expr integers) {
  return mask(integers, uint64_t{1} << (widthOf(integers) - 1));
}

Expr zeroExtend(Expr x, Type element) {
  Expr extended = x.convert(element);
  if (widthOf(extended) <= widthOf(x))
    return extended;
  return extended & mask(extended, llvm::maxUIntN(widthOf(x)));
}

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

/// This is long multiplication, with a digit for each half of the bits.
Expr unsignedHighProduct(Expr x, Expr y) {
  int half = widthOf(x) / 2;
  auto low = [&](Expr value) { return value & mask(x, llvm::maxUIntN(half)); };
  auto high = [&](Expr value) { return value >> half; };
  Expr first = high(x) * low(y) + high(low(x) * low(y));
  Expr second = low(x) * high(y) + low(first);
  return high(x) * high(y) + high(first) + high(second);
}

static Expr highProduct(Expr x, Expr y) {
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

static Expr countLeadingZeros(Expr x) {
  for (int distance = 1; distance < widthOf(x); distance *= 2)
    x = x | (x >> distance);
  return countOnes(~x);
}

/// Returns the bit at which each part along the last dim starts in its wider
/// element.
static Expr offsetsOfParts(Expr parts, int width) {
  return Expr::iota(parts.getBuilder(), parts.shape(), parts.rank() - 1)
             .convert(parts.elementType()) *
         width;
}

/// The narrower type has one more dim, along which the low bits come first.
static FailureOr<Expr> bitcastConvert(ForeignOp op) {
  Expr x = op.operand(0);
  Type element = op.type().getElementType();
  int from = widthOf(x), to = static_cast<int>(element.getIntOrFloatBitWidth());
  if (from == to)
    return x.bitcast(element);
  if (from == 1 || to == 1)
    return op.refuse("is not supported between i1 and other types");
  op.refine(x.shape());
  Sizes given = from < to ? x.shape() : op.shape();
  Sizes expected = from < to ? op.shape() : x.shape();
  expected.push_back(std::max(from, to) / std::min(from, to));
  if (given != expected)
    return op.refuse("needs the shape ", toString(expected),
                     " for its narrower type");

  Type integer = op.builder.getIntegerType(to);
  int64_t last = std::ssize(given) - 1;
  if (from < to) {
    Expr parts = zeroExtend(bitsOf(x), integer);
    return parts.apply<nn::ShlOp>(offsetsOfParts(parts, from))
        .sum(last)
        .bitcast(element);
  }
  Expr parts = bitsOf(x).repeat(given, last);
  return parts.apply<nn::ShrOp>(offsetsOfParts(parts, to))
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

static FailureOr<Expr> reducePrecision(ForeignOp op) {
  Expr x = op.operand(0), y = x;
  int64_t exponent = 0, mantissa = 0;
  if (op.readInteger("exponent_bits", exponent) ||
      op.readInteger("mantissa_bits", mantissa))
    return failure();
  if (exponent < 1 || mantissa < 0)
    return op.refuse("needs at least 1 exponent bit and 0 mantissa bits");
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
  // Bit operations have no gradient, so the zero `x - x` carries the gradient.
  Expr zero = x.apply<nn::StopGradientOp>() - x;
  return (abs(x) < HUGE_VAL).select(y.apply<nn::StopGradientOp>() - zero, x);
}

static Expr nextAfter(Expr x, Expr toward) {
  Expr bits = bitsOf(x);
  Expr least = (bitsOf(toward) & signMask(bits)) + 1;
  Expr neighbour = ((x < toward) == (x > 0)).select(bits + 1, bits - 1);
  Expr next = (x == 0).select(least, neighbour).bitcast(x.elementType());
  return ((x < toward) | (x > toward)).select(next, (x != x).select(x, toward));
}

void addBitConverters(Converters &converters) {
  using enum Elements;
  converters.addFunction("popcnt", Integers, countOnes);
  converters.addFunction("count_leading_zeros", Integers, countLeadingZeros);
  converters.addFunction("chlo.mulhi", Integers, highProduct);
  converters.addFunction("chlo.next_after", Floats, nextAfter);
  converters.addElementwise("bitcast_convert", 1, Any, bitcastConvert);
  converters.addElementwise("reduce_precision", 1, Floats, reducePrecision);
}

} // namespace distopt::stablehlo
