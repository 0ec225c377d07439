#ifndef DISTOPT_PASSES_TRAINING_WIDESUMS_H
#define DISTOPT_PASSES_TRAINING_WIDESUMS_H

#include "distopt/Passes/Passes.h"

namespace distopt {

/// One device keeps a sum of 16-bit floats in f32 until it ends. Written out,
/// that holds too for its pieces on other ranks and in other micro-batches.
void widenSums(mlir::Block &body);

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_WIDESUMS_H
