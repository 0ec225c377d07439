#ifndef DISTOPT_PASSES_TRAINING_DECOMPOSE_H
#define DISTOPT_PASSES_TRAINING_DECOMPOSE_H

#include "distopt/Passes/Passes.h"

namespace distopt {

/// Decomposes the composites of a function and of all bodies in it, except the
/// composites for which `keep` holds.
mlir::LogicalResult
decomposeComposites(mlir::func::FuncOp function,
                    llvm::function_ref<bool(mlir::Operation *)> keep);

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_DECOMPOSE_H
