#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_BITS_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_BITS_H

#include "passes/Import/Stablehlo/Foreign/ForeignOp.h"

namespace distopt::stablehlo {

/// Returns a constant like `integers` with the low bits of `pattern`.
Expr mask(Expr integers, uint64_t pattern);
/// Returns a constant like `integers` with only the top bit set.
Expr signMask(Expr integers);
/// Converts integers as if they had no sign.
Expr zeroExtend(Expr x, mlir::Type element);

/// Returns integers whose order is IEEE's total order of the floats `x`.
Expr totalOrderKey(Expr x);

/// These two functions take their integers as unsigned.
Expr unsignedPower(Expr base, Expr exponent);
Expr unsignedHighProduct(Expr x, Expr y);

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_BITS_H
