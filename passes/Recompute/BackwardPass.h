#ifndef DISTOPT_PASSES_RECOMPUTE_BACKWARDPASS_H
#define DISTOPT_PASSES_RECOMPUTE_BACKWARDPASS_H

#include "passes/Verify/States.h"

namespace distopt {

using OpSet = llvm::DenseSet<mlir::Operation *>;

/// Returns `@main`, if it is in that state. Afterwards each chunk's backward
/// pass is one phase, or two if the schedule runs its halves apart.
mlir::FailureOr<mlir::func::FuncOp> requireBackwardPhases(mlir::ModuleOp module,
                                                          State state);

/// `op` may be null.
bool isIn(dist::Phase phase, mlir::Operation *op);
bool isBackward(mlir::Operation *op);

/// Whether the op's result holds no more than its operand, which is no larger.
bool isFreeView(mlir::Operation *op);

/// Has the backward phases use their own copies of the `repeated` ops of their
/// chunk's earlier phases. The weight gradients share the copies of the input
/// gradients, except those for which `isFree`.
void repeatInBackwardPass(mlir::Block &body, const OpSet &repeated,
                          llvm::function_ref<bool(mlir::Operation *)> isFree);

} // namespace distopt

#endif // DISTOPT_PASSES_RECOMPUTE_BACKWARDPASS_H
