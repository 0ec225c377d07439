#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_UNSIGNED_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_UNSIGNED_H

#include "distopt/NN/NN.h"

namespace distopt::stablehlo {

/// Puts the bits of every unsigned tensor into a signless one, so that no
/// converter meets an unsigned type. An op to which the sign matters gets
/// operands that mean the same as signed numbers, or else becomes a
/// `stablehlo.unsigned_` op. The function must have no calls left.
void makeSignless(mlir::func::FuncOp function);

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_UNSIGNED_H
