#ifndef DISTOPT_PASSES_TOEXEC_LOWERINGS_STRUCTUREDSCALARS_H
#define DISTOPT_PASSES_TOEXEC_LOWERINGS_STRUCTUREDSCALARS_H

#include "mlir/IR/Builders.h"

namespace distopt::structured {

/// Builds a kernel's form of an op of `arith` or `math`, and returns its
/// results. As everywhere in a kernel, operands and results are of compute
/// types, and an `index` is an i64.
llvm::SmallVector<mlir::Value, 1>
buildScalarOp(mlir::ImplicitLocOpBuilder &builder, mlir::Operation *op,
              mlir::ValueRange operands);

} // namespace distopt::structured

#endif // DISTOPT_PASSES_TOEXEC_LOWERINGS_STRUCTUREDSCALARS_H
