#include "distopt/NN/ElementTypes.h"

#include "mlir/IR/BuiltinTypes.h"

#include <cmath>

using namespace mlir;

namespace distopt::nn {

Type computeType(Type element) {
  return element.isF16() || element.isBF16()
             ? Float32Type::get(element.getContext())
             : element;
}

TypedAttr scalarAttr(Type type, double value) {
  if (isa<FloatType>(type))
    return FloatAttr::get(type, value);
  return IntegerAttr::get(type, static_cast<int64_t>(value));
}

TypedAttr identityOf(Reduction reduction, Type type) {
  bool isMax = reduction == Reduction::Max;
  if (reduction == Reduction::Sum)
    return scalarAttr(type, 0);
  if (isa<FloatType>(type))
    return scalarAttr(type, isMax ? -HUGE_VAL : HUGE_VAL);
  unsigned width = type.getIntOrFloatBitWidth();
  if (width == 1)
    return scalarAttr(type, isMax ? 0 : 1);
  return IntegerAttr::get(type, isMax ? APInt::getSignedMinValue(width)
                                      : APInt::getSignedMaxValue(width));
}

} // namespace distopt::nn
