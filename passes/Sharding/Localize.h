#ifndef DISTOPT_PASSES_SHARDING_LOCALIZE_H
#define DISTOPT_PASSES_SHARDING_LOCALIZE_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// Rewrites a function on whole tensors into one on blocks of the shapes that
/// they have at `at`. Nothing else in it depends on `at`.
void localize(mlir::func::FuncOp function, const Coordinates &at);

} // namespace distopt

#endif // DISTOPT_PASSES_SHARDING_LOCALIZE_H
