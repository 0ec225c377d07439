#ifndef DISTOPT_PASSES_SHARDING_RESHARDATTRIBUTION_H
#define DISTOPT_PASSES_SHARDING_RESHARDATTRIBUTION_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// Traces the cuts of a function, whose ops have their implementations, back to
/// the plan's entries. Marks the ops that fetch with their causes, and returns
/// the location for the reshards of each operand that must move.
llvm::DenseMap<mlir::OpOperand *, mlir::Location>
blameMoves(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_SHARDING_RESHARDATTRIBUTION_H
