#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_BITS_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_BITS_H

#include "distopt/NN/Expr.h"

namespace distopt {

/// Integers that are ordered as IEEE's total order has the floats `x`.
nn::Expr totalOrderKey(nn::Expr x);

/// These two take their integers as unsigned.
nn::Expr unsignedPower(nn::Expr base, nn::Expr exponent);
nn::Expr unsignedHighProduct(nn::Expr x, nn::Expr y);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_BITS_H
