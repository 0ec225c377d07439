#ifndef DISTOPT_PASSES_ANALYSIS_TENSORLIMITS_H
#define DISTOPT_PASSES_ANALYSIS_TENSORLIMITS_H

#include "distopt/Passes/Passes.h"

namespace distopt {

/// Whether the value is a tensor that the compiler supports.
mlir::LogicalResult checkTensor(mlir::Value value);
/// Whether all tensors are within the limits, as they must be before anything
/// computes with their sizes. The program may be in any dialect.
mlir::LogicalResult checkSizes(mlir::ModuleOp module);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_TENSORLIMITS_H
