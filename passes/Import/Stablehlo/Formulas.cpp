#include "Formulas.h"

#include "distopt/NN/ElementTypes.h"

using namespace mlir;

namespace distopt::formulas {

Expr floatOperand(ForeignOp op, size_t number) {
  Expr x = op.operand(number);
  if (!holdsFloats(x) || x.type() != op.operand(0).type())
    throw Error("needs floats of one type");
  return x;
}

Expr integerOperand(ForeignOp op, size_t number) {
  Expr x = op.operand(number);
  if (holdsFloats(x) || widthOf(x) == 1 || x.type() != op.operand(0).type())
    throw Error("needs integers of one type");
  return x;
}

Expr widen(Expr x) { return x.convert(nn::computeType(x.elementType())); }

Expr bitsOf(Expr x) {
  return x.bitcast(IntegerType::get(x.type().getContext(), widthOf(x)));
}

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

Expr odd(Expr x, function_ref<Expr(Expr)> form) {
  Expr isNegative = bitsOf(x) < 0;
  Expr y = form(isNegative.select(-x, x));
  return isNegative.select(-y, y);
}

Expr polynomial(Expr x, ArrayRef<double> coefficients) {
  Expr sum = x.like(coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = sum * x + coefficient;
  return sum;
}

void addFormula(Converters &converters, StringRef name,
                const std::function<Expr(ForeignOp)> &build) {
  converters[name] = [build](ForeignOp op) -> SmallVector<Value, 1> {
    return {build(op)};
  };
}

} // namespace distopt::formulas
