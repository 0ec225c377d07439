#ifndef DISTOPT_EXEC_SCALARS_H
#define DISTOPT_EXEC_SCALARS_H

#include "distopt/Exec/Exec.h"
#include "distopt/NN/ElementTypes.h"
#include "distopt/Support/Size.h"

/// The scalar arithmetic that kernels share.
namespace distopt::exec {

/// A constant in the compute type of the attribute's type.
mlir::Value buildConstant(mlir::ImplicitLocOpBuilder &builder,
                          mlir::TypedAttr value);
mlir::Value buildConstant(mlir::ImplicitLocOpBuilder &builder, mlir::Type type,
                          double value);
mlir::Value buildInteger(mlir::ImplicitLocOpBuilder &builder, Size value);

mlir::Value buildCombine(mlir::ImplicitLocOpBuilder &builder,
                         Reduction reduction, mlir::Value lhs, mlir::Value rhs);
mlir::Value buildProduct(mlir::ImplicitLocOpBuilder &builder, mlir::Value lhs,
                         mlir::Value rhs);
/// Widens or rounds a float. A value of that type already stays as it is.
mlir::Value buildFloatCast(mlir::ImplicitLocOpBuilder &builder,
                           mlir::Value value, mlir::Type type);
/// Clamps an i64 to [0, `last`].
mlir::Value buildClamp(mlir::ImplicitLocOpBuilder &builder, mlir::Value value,
                       Size last);

} // namespace distopt::exec

#endif // DISTOPT_EXEC_SCALARS_H
