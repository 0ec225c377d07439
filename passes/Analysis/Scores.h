#ifndef DISTOPT_PASSES_ANALYSIS_SCORES_H
#define DISTOPT_PASSES_ANALYSIS_SCORES_H

#include "distopt/NN/NN.h"

namespace distopt {

/// The dims of a matmul's result that come from one operand alone: the longest
/// of the left, and of the right.
using FreeDims = std::array<size_t, 2>;

/// Those dims, if the op makes far more than it reads and costs little to
/// repeat, as the product of queries and keys does. `shape` is that of one
/// rank's block of the result.
std::optional<FreeDims> matchScores(mlir::Operation *op, const Shape &shape);

/// Whether the op means the same on slices of its tensors.
bool worksOnSlices(mlir::Operation *op);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_SCORES_H
