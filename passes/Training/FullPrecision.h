#ifndef DISTOPT_PASSES_TRAINING_FULLPRECISION_H
#define DISTOPT_PASSES_TRAINING_FULLPRECISION_H

#include "distopt/NN/NN.h"

/// The parts of a program that mixed precision leaves in f32.
namespace distopt {

/// Puts `nn.full_precision` on the ops through which the forward pass computes
/// the next value of a weight from weights. Such a value is stored, so its
/// rounding errors would add up from step to step.
void markWrittenWeights(mlir::func::FuncOp function);

/// Returns the weights that ops with `nn.full_precision` read, directly or
/// through ops on weights alone.
llvm::DenseSet<mlir::Value>
findFullPrecisionWeights(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_FULLPRECISION_H
