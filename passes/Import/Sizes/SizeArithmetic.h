#ifndef DISTOPT_PASSES_IMPORT_SIZES_SIZEARITHMETIC_H
#define DISTOPT_PASSES_IMPORT_SIZES_SIZEARITHMETIC_H

#include "distopt/NN/NN.h"

namespace distopt {

/// The elements of a small tensor of integers that is computed from constants
/// and from the sizes that `shapeOf` gives. Nothing, if one of those is
/// dynamic.
std::optional<Shape>
evaluateSizes(mlir::Value value,
              llvm::function_ref<Shape(mlir::Value)> shapeOf);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_SIZES_SIZEARITHMETIC_H
