#ifndef DISTOPT_PASSES_TRAINING_LOSSSCALE_H
#define DISTOPT_PASSES_TRAINING_LOSSSCALE_H

#include "distopt/NN/Expr.h"
#include "distopt/NN/Signature.h"

/// Dynamic loss scaling, by the rules of `torch.amp.GradScaler`.
namespace distopt {

/// Returns the argument that holds the scale, and adds that argument on the
/// first call. Returns null if the module has no `nn.loss_scale`.
mlir::BlockArgument getLossScale(mlir::func::FuncOp function);

/// Halves the scale if the step's gradients are not finite, and doubles it
/// after a run of finite steps. Returns the number of earlier steps that were
/// skipped.
nn::Expr adaptLossScale(mlir::BlockArgument scale, nn::Expr isFinite,
                        nn::SignatureEditor &editor);

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_LOSSSCALE_H
