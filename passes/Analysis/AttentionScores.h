#ifndef DISTOPT_PASSES_ANALYSIS_ATTENTIONSCORES_H
#define DISTOPT_PASSES_ANALYSIS_ATTENTIONSCORES_H

#include "distopt/NN/NN.h"

namespace distopt {

/// The dims of a matmul's result that come from one operand alone: the longest
/// such dim of the left operand, and the longest of the right operand.
using FreeDims = std::array<size_t, 2>;

/// Returns the op's free dims if the op makes far more than it reads and costs
/// little to repeat, as the product of queries and keys does. `shape` is the
/// result's local shape.
std::optional<FreeDims> matchScores(mlir::Operation *op, const Shape &shape);

/// Whether the op means the same on slices of its tensors.
bool worksOnSlices(mlir::Operation *op);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_ATTENTIONSCORES_H
