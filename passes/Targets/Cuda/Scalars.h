#ifndef DISTOPT_PASSES_TARGETS_CUDA_SCALARS_H
#define DISTOPT_PASSES_TARGETS_CUDA_SCALARS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

/// Scalar types and ops as CUDA C++. What has no such form is an `Error`.
namespace distopt {

std::string cudaType(mlir::Type type);
std::string cudaLiteral(mlir::TypedAttr value);
/// A result of an `arith` or `math` op, given the names of the op's operands.
std::string cudaExpression(mlir::OpResult result,
                           llvm::ArrayRef<std::string> operands);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_CUDA_SCALARS_H
