#ifndef DISTOPT_PASSES_SHARDING_RESHARDATTRIBUTION_H
#define DISTOPT_PASSES_SHARDING_RESHARDATTRIBUTION_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// Traces the shardings of a function back to the plan's entries. The
/// function's ops must have their implementations. Marks each op that fetches
/// with its causes. Returns, for each operand that needs a reshard, the
/// location that carries that reshard's causes.
llvm::DenseMap<mlir::OpOperand *, mlir::Location>
attributeReshards(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_SHARDING_RESHARDATTRIBUTION_H
