#ifndef DISTOPT_PASSES_IMPORT_LINALG_REPLACEMENTS_H
#define DISTOPT_PASSES_IMPORT_LINALG_REPLACEMENTS_H

#include "distopt/Linalg/Structure.h"

namespace distopt::structured {

/// Checks that the two functions below can take apart an op of `linalg` that
/// has indexing maps.
mlir::LogicalResult checkStructuredOp(mlir::linalg::LinalgOp op);

/// Builds the replacements of such an op's results.
llvm::SmallVector<mlir::Value>
replaceStructuredOp(mlir::ImplicitLocOpBuilder &builder,
                    mlir::linalg::LinalgOp op);

/// Builds an i64 scalar that is zero if the condition of an assertion in such
/// an op's body holds in all iterations.
mlir::Value countFailures(mlir::ImplicitLocOpBuilder &builder,
                          mlir::linalg::LinalgOp op, mlir::Value condition);

/// Builds the replacements of the results of any other op of `linalg`,
/// `tensor`, `arith` or `math` that makes tensors, or reports why it cannot.
mlir::FailureOr<llvm::SmallVector<mlir::Value>>
replaceTensorOp(mlir::ImplicitLocOpBuilder &builder, mlir::Operation *op);

} // namespace distopt::structured

#endif // DISTOPT_PASSES_IMPORT_LINALG_REPLACEMENTS_H
