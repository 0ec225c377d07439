#ifndef DISTOPT_PASSES_ANALYSIS_PLACEHOLDERSIZES_H
#define DISTOPT_PASSES_ANALYSIS_PLACEHOLDERSIZES_H

#include "distopt/Passes/Passes.h"

/// Some work comes before the sizes of `nn` are named, and reasons about
/// numbers. While it runs, every `?` has the same *placeholder size*, a prime.
/// No static dim is a multiple of the prime, so afterwards each multiple can
/// become `?` again.
namespace distopt {

using PassBody = llvm::function_ref<mlir::LogicalResult(mlir::ModuleOp)>;

/// Whether `@main` has an argument with a `?` that has no formula.
bool hasDynamicDims(mlir::ModuleOp module);

/// Runs a pass whose choices are right whatever sizes led to them.
mlir::LogicalResult runWithPlaceholders(mlir::ModuleOp module, PassBody body);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_PLACEHOLDERSIZES_H
