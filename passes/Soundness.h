#ifndef DISTOPT_PASSES_SOUNDNESS_H
#define DISTOPT_PASSES_SOUNDNESS_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// Checks an op whose operands are as it needs them: one that computes against
/// its rule, and one that moves data against the two shardings that it claims
/// to turn into one another.
mlir::LogicalResult verifySound(mlir::Operation *op, const Mesh &mesh);

} // namespace distopt

#endif // DISTOPT_PASSES_SOUNDNESS_H
