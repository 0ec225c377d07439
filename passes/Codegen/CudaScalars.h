#ifndef DISTOPT_PASSES_CODEGEN_CUDASCALARS_H
#define DISTOPT_PASSES_CODEGEN_CUDASCALARS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

/// Scalar types and ops as CUDA C++. What has no such form is an `Error`.
namespace distopt {

/// The device functions that the expressions use.
extern const char *const kCudaPrelude;

std::string cudaType(mlir::Type type);
std::string cudaLiteral(mlir::TypedAttr value);
/// The value of an `arith` or `math` op, given the names of its operands.
std::string cudaExpression(mlir::Operation *op,
                           llvm::ArrayRef<std::string> operands);

} // namespace distopt

#endif // DISTOPT_PASSES_CODEGEN_CUDASCALARS_H
