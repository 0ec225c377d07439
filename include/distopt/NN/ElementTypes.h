#ifndef DISTOPT_NN_ELEMENTTYPES_H
#define DISTOPT_NN_ELEMENTTYPES_H

#include "distopt/Sharding/Layout.h"

#include "mlir/IR/BuiltinAttributes.h"

namespace distopt::nn {

/// The type in which ops compute on an element type: f32 for the 16-bit floats.
mlir::Type computeType(mlir::Type element);

/// `value` as an attribute of an integer or a float type.
mlir::TypedAttr scalarAttr(mlir::Type type, double value);
/// What a reduction of nothing gives.
mlir::TypedAttr identityOf(Reduction reduction, mlir::Type type);

} // namespace distopt::nn

#endif // DISTOPT_NN_ELEMENTTYPES_H
