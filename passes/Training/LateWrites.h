#ifndef DISTOPT_PASSES_TRAINING_LATEWRITES_H
#define DISTOPT_PASSES_TRAINING_LATEWRITES_H

#include "distopt/NN/NN.h"

namespace distopt {

/// Moves the writes of the arguments with that role after the micro-batches, if
/// a write needs only weights and no matmul, as a clamp does. The moved ops
/// read the weights as they are stored, so no gathered weight is kept for the
/// whole step, and no 16-bit copy is read.
void postponeWrites(mlir::func::FuncOp function, Role role);

/// Does that for the buffers and the parameters of a program that trains.
void postponeTrainingWrites(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_LATEWRITES_H
