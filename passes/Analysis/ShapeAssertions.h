#ifndef DISTOPT_PASSES_ANALYSIS_SHAPEASSERTIONS_H
#define DISTOPT_PASSES_ANALYSIS_SHAPEASSERTIONS_H

#include "distopt/NN/NN.h"

/// Simplifies the shape assertions (`nn.with_shape`) of a function whose
/// dynamic dims have placeholder sizes.
namespace distopt {

/// Rewrites each reshape and dynamic slice that has an assertion, by what is
/// proved of its sizes. A reshape that keeps its dynamic dims in order becomes
/// one op, and any other goes by way of one dim. A slice that spans its input
/// is dropped, and so is an assertion that is proved.
void applyShapeAssertions(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_SHAPEASSERTIONS_H
