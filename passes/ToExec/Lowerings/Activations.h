#ifndef DISTOPT_PASSES_TOEXEC_LOWERINGS_ACTIVATIONS_H
#define DISTOPT_PASSES_TOEXEC_LOWERINGS_ACTIVATIONS_H

#include "distopt/NN/NN.h"
#include "distopt/Program/Instructions.h"

namespace distopt::nn {

/// Primitives that together are one of a GEMM's activations.
struct ActivationOps {
  Activation kind;
  /// The ops, in order. Only the last has a user that is not among them.
  llvm::SmallVector<mlir::Operation *> ops;
};

/// Finds an activation of `input`, if nothing else reads `input`.
std::optional<ActivationOps> findActivationOf(mlir::Value input);

} // namespace distopt::nn

#endif // DISTOPT_PASSES_TOEXEC_LOWERINGS_ACTIVATIONS_H
