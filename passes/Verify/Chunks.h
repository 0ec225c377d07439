#ifndef DISTOPT_PASSES_VERIFY_CHUNKS_H
#define DISTOPT_PASSES_VERIFY_CHUNKS_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// Whether each chunk of a function whose ops have places is on one stage.
mlir::LogicalResult verifyChunkStages(mlir::func::FuncOp function);

/// Whether each op that exists only for the sake of another op, as a
/// collective, a cast or a constant does, is in the chunk of its operand or of
/// one of its users.
mlir::LogicalResult verifyServingOps(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_VERIFY_CHUNKS_H
