#ifndef DISTOPT_PASSES_TARGETS_CUDA_SCALARS_H
#define DISTOPT_PASSES_TARGETS_CUDA_SCALARS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

/// These functions spell scalar types and ops in CUDA C++.
namespace distopt {

std::string cudaType(mlir::Type type);
std::string cudaLiteral(mlir::TypedAttr value);
/// Returns the expression for a result of an `arith` or `math` op, given the
/// names of the op's operands. It is empty if the op has no CUDA form.
std::string cudaExpression(mlir::OpResult result,
                           llvm::ArrayRef<std::string> operands);

/// Emits an error if some op of the kernel has no CUDA form.
mlir::LogicalResult verifyCudaForms(mlir::Operation *kernel);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_CUDA_SCALARS_H
