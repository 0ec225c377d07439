#ifndef DISTOPT_PASSES_SHARDING_LOCALIZE_H
#define DISTOPT_PASSES_SHARDING_LOCALIZE_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// Rewrites a function on global tensors into a function on local tensors, with
/// the shapes that the rank at `at` has. Only the shapes depend on `at`, so the
/// result serves that rank's whole rank class.
void localize(mlir::func::FuncOp function, const Coordinates &at);

} // namespace distopt

#endif // DISTOPT_PASSES_SHARDING_LOCALIZE_H
