#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_UNSIGNED_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_UNSIGNED_H

#include "ForeignOp.h"

namespace distopt {

/// Puts the bits of every unsigned tensor into a signless one, so that no
/// converter meets the former. An op to which the sign matters gets operands
/// that mean the same as signed numbers, or else becomes a
/// `stablehlo.unsigned_` op. The function has no calls left.
void makeSignless(mlir::func::FuncOp function);

/// The converters of those `stablehlo.unsigned_` ops.
void addUnsignedConverters(Converters &converters);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_UNSIGNED_H
