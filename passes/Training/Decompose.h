#ifndef DISTOPT_PASSES_TRAINING_DECOMPOSE_H
#define DISTOPT_PASSES_TRAINING_DECOMPOSE_H

#include "distopt/Passes/Passes.h"

namespace distopt {

/// Decomposes a block's composites until all that are left are ones to `keep`.
void decomposeIn(mlir::Block &body,
                 llvm::function_ref<bool(mlir::Operation *)> keep);

/// The same for a function and all bodies in it.
mlir::LogicalResult
decomposeComposites(mlir::func::FuncOp function,
                    llvm::function_ref<bool(mlir::Operation *)> keep);

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_DECOMPOSE_H
