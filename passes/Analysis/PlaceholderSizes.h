#ifndef DISTOPT_PASSES_ANALYSIS_PLACEHOLDERSIZES_H
#define DISTOPT_PASSES_ANALYSIS_PLACEHOLDERSIZES_H

#include "distopt/Passes/Passes.h"

/// Passes reason about static sizes only. While a pass runs, every dynamic dim
/// has the same *placeholder size*, a prime. No axis divides the prime, so
/// whatever is decided for it is right for any size. No static dim is a
/// multiple of the prime, so afterwards each multiple can become `?` again.
namespace distopt {

using PassBody = llvm::function_ref<mlir::LogicalResult(mlir::ModuleOp)>;

/// Whether `@main` has an argument with a dynamic dim.
bool hasDynamicDims(mlir::ModuleOp module);

/// Runs a pass whose choices are right whatever sizes led to them.
mlir::LogicalResult runWithPlaceholders(mlir::ModuleOp module, PassBody body);

/// Runs a pass that may write sizes into the program, as the divisor of a mean
/// or the start of a slice. The pass runs with two different placeholder sizes,
/// and any op that does not come out the same is refused.
mlir::LogicalResult runForAnySize(mlir::ModuleOp module, PassBody body);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_PLACEHOLDERSIZES_H
