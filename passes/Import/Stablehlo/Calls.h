#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_CALLS_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_CALLS_H

#include "passes/Import/Stablehlo/Shardy/Sdy.h"

namespace distopt::stablehlo {

/// Inlines calls, composites and named computations at any depth, and erases
/// their callees. Each call gets code of its own, and so shardings of its own.
/// The shardings on a call and on its callee's signature become constraints.
mlir::LogicalResult inlineCalls(mlir::func::FuncOp main, const SdyReader &sdy);

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_CALLS_H
