#ifndef DISTOPT_PASSES_TRAINING_LATEWRITES_H
#define DISTOPT_PASSES_TRAINING_LATEWRITES_H

#include "distopt/NN/NN.h"

namespace distopt {

/// Computes the next values of the arguments of that role after the
/// micro-batches, where they need only weights and no matmul. There they read
/// the weights as those are stored, so no gathered weight is kept for the whole
/// step, and no 16-bit copy is read.
void postponeWrites(mlir::func::FuncOp function, Role role);

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_LATEWRITES_H
