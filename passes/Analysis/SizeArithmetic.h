#ifndef DISTOPT_PASSES_ANALYSIS_SIZEARITHMETIC_H
#define DISTOPT_PASSES_ANALYSIS_SIZEARITHMETIC_H

#include "distopt/NN/NN.h"

namespace distopt {

/// Evaluates a small tensor of integers that is computed from constants and
/// from the sizes that `shapeOf` gives. Returns nothing if such a size is
/// not known.
std::optional<Sizes>
evaluateSizes(mlir::Value value,
              llvm::function_ref<Sizes(mlir::Value)> shapeOf);
/// Does so with the sizes that the values' types have.
std::optional<Sizes> evaluateSizes(mlir::Value value);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_SIZEARITHMETIC_H
