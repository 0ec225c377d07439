#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_CALLS_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_CALLS_H

#include "Sdy.h"

namespace distopt {

/// Inlines calls, composites and named computations at any depth, and erases
/// their callees. Each call gets code of its own, and so shardings of its own.
/// Those on a call and on its callee's signature become constraints.
mlir::LogicalResult inlineCalls(mlir::func::FuncOp main, const SdyReader &sdy);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_CALLS_H
