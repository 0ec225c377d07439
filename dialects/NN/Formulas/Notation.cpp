#include "distopt/NN/Notation.h"

#include "distopt/NN/ElementTypes.h"

using namespace mlir;

namespace distopt::nn::notation {

Expr widen(Expr x) { return x.convert(computeType(x.elementType())); }

Expr bitsOf(Expr x) {
  return x.bitcast(IntegerType::get(x.type().getContext(), widthOf(x)));
}

Expr odd(Expr x, function_ref<Expr(Expr)> form) {
  Expr isNegative = bitsOf(x) < 0;
  Expr y = form(isNegative.select(-x, x));
  return isNegative.select(-y, y);
}

} // namespace distopt::nn::notation
