#ifndef DISTOPT_PASSES_TRAINING_LOSSSCALE_H
#define DISTOPT_PASSES_TRAINING_LOSSSCALE_H

#include "distopt/NN/Expr.h"
#include "distopt/NN/Signature.h"

/// Dynamic loss scaling, by the rules of `torch.amp.GradScaler`.
namespace distopt {

/// The argument that holds the scale, which is added on first need. Null if the
/// module has no `nn.loss_scale`.
mlir::BlockArgument getLossScale(mlir::func::FuncOp function);

/// Halves the scale unless the step `isFinite`, and doubles it after a run of
/// steps that are. Returns the number of earlier steps that were not.
nn::Expr adaptLossScale(mlir::BlockArgument scale, nn::Expr isFinite,
                        nn::SignatureEditor &editor);

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_LOSSSCALE_H
