#ifndef DISTOPT_PASSES_TRAINING_WIDESUMS_H
#define DISTOPT_PASSES_TRAINING_WIDESUMS_H

#include "distopt/Passes/Passes.h"

namespace distopt {

/// Makes each op that sums 16-bit floats give f32, and rounds that result in a
/// separate op. A single device accumulates in f32 anyway. With the rounding
/// explicit, partial sums from other ranks and other micro-batches are added in
/// f32 too.
void widenSums(mlir::Block &body);

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_WIDESUMS_H
