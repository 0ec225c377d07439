#ifndef DISTOPT_PASSES_RECOMPUTE_BACKWARDPASS_H
#define DISTOPT_PASSES_RECOMPUTE_BACKWARDPASS_H

#include "passes/Verify/States.h"

namespace distopt {

using OpSet = llvm::DenseSet<mlir::Operation *>;

/// Returns `@main` if the module is in `state`. Afterwards each chunk's
/// backward pass is one phase, or two if the schedule runs input gradients and
/// weight gradients apart.
mlir::FailureOr<mlir::func::FuncOp> requireBackwardPhases(mlir::ModuleOp module,
                                                          State state);

/// Returns whether `op`, which may be null, runs in `phase`.
bool isIn(dist::Phase phase, mlir::Operation *op);
bool isBackward(mlir::Operation *op);

/// Returns whether the op is a view, a local slice or a widening cast, whose
/// result can be recomputed from its operand at almost no cost.
bool isFreeView(mlir::Operation *op);

/// Makes the backward phases use their own copies of the `repeated` ops from
/// their chunk's earlier phases. The weight gradients share the input
/// gradients' copies, except for the ops for which `isFree` holds.
void repeatInBackwardPass(mlir::Block &body, const OpSet &repeated,
                          llvm::function_ref<bool(mlir::Operation *)> isFree);

} // namespace distopt

#endif // DISTOPT_PASSES_RECOMPUTE_BACKWARDPASS_H
