#ifndef DISTOPT_PASSES_ANALYSIS_TENSORLIMITS_H
#define DISTOPT_PASSES_ANALYSIS_TENSORLIMITS_H

#include "distopt/Passes/Passes.h"

namespace distopt {

/// Whether the value is a tensor that the compiler supports.
mlir::LogicalResult checkTensor(mlir::Value value);
/// Whether all tensors are within the limits, as they must be before anything
/// computes with their sizes. The program may be in any dialect.
mlir::LogicalResult checkSizes(mlir::ModuleOp module);

/// Checks only that the value is a ranked tensor of a supported element type.
mlir::LogicalResult checkElements(mlir::Value value);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_TENSORLIMITS_H
