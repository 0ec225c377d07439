#ifndef DISTOPT_PASSES_IMPORT_SIZES_SIZEARITHMETIC_H
#define DISTOPT_PASSES_IMPORT_SIZES_SIZEARITHMETIC_H

#include "distopt/NN/NN.h"

namespace distopt {

/// Evaluates a small tensor of integers that is computed from constants and
/// from the sizes that `shapeOf` gives. Returns nothing if such a size is
/// dynamic.
std::optional<Shape>
evaluateSizes(mlir::Value value,
              llvm::function_ref<Shape(mlir::Value)> shapeOf);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_SIZES_SIZEARITHMETIC_H
