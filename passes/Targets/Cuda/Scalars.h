#ifndef DISTOPT_PASSES_TARGETS_CUDA_SCALARS_H
#define DISTOPT_PASSES_TARGETS_CUDA_SCALARS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

/// Scalar types and ops as CUDA C++.
namespace distopt {

std::string cudaType(mlir::Type type);
std::string cudaLiteral(mlir::TypedAttr value);
/// A result of an `arith` or `math` op, given the names of the op's operands.
/// It is empty for an op that has no CUDA form.
std::string cudaExpression(mlir::OpResult result,
                           llvm::ArrayRef<std::string> operands);

/// Emits an error for such an op in a kernel.
mlir::LogicalResult verifyCudaForms(mlir::Operation *kernel);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_CUDA_SCALARS_H
