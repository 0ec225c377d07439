#ifndef DISTOPT_PASSES_IMPORT_LINALG_REPLACEMENTS_H
#define DISTOPT_PASSES_IMPORT_LINALG_REPLACEMENTS_H

#include "distopt/Linalg/Structure.h"

/// Each of these builds what takes the place of an op's results, or throws an
/// `Error` that goes on from the op's name.
namespace distopt::structured {

/// Of any op of `linalg` that has indexing maps.
llvm::SmallVector<mlir::Value>
replaceStructuredOp(mlir::ImplicitLocOpBuilder &builder,
                    mlir::linalg::LinalgOp op);

/// Of an assertion in such an op's body: an i64 scalar that is zero if the
/// condition holds in all iterations.
mlir::Value countFailures(mlir::ImplicitLocOpBuilder &builder,
                          mlir::linalg::LinalgOp op, mlir::Value condition);

/// Of any other op of `linalg`, `tensor`, `arith` or `math` that makes tensors.
llvm::SmallVector<mlir::Value>
replaceTensorOp(mlir::ImplicitLocOpBuilder &builder, mlir::Operation *op);

} // namespace distopt::structured

#endif // DISTOPT_PASSES_IMPORT_LINALG_REPLACEMENTS_H
