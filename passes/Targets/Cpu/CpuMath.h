#ifndef DISTOPT_PASSES_TARGETS_CPU_CPUMATH_H
#define DISTOPT_PASSES_TARGETS_CPU_CPUMATH_H

#include "mlir/IR/BuiltinOps.h"

namespace distopt {

/// Replaces exp, log, tanh, erf and erfc by polynomial approximations, since a
/// call of libm would keep a loop from being vectorised. Sines and cosines
/// still call libm, because their polynomials fail on large arguments.
void inlineMathFunctions(mlir::ModuleOp module);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_CPU_CPUMATH_H
