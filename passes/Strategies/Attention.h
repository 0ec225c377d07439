#ifndef DISTOPT_PASSES_STRATEGIES_ATTENTION_H
#define DISTOPT_PASSES_STRATEGIES_ATTENTION_H

#include "distopt/NN/NN.h"
#include "passes/Analysis/Provenance.h"

namespace distopt {

/// An attention as two matmuls of activations: one makes the scores, and the
/// other, after some ops that keep their shape, mixes the values by them.
struct Attention {
  struct Dims {
    size_t sequence = 0;
    std::optional<size_t> heads;
  };

  struct Operand : Dims {
    mlir::OpOperand *use = nullptr;
  };

  Operand query, key, value;
  /// Of the second matmul's result.
  Dims output;

  /// The attention of which `op` is the second matmul.
  static std::optional<Attention> endingIn(mlir::Operation *op,
                                           const Provenance &provenance);
};

} // namespace distopt

#endif // DISTOPT_PASSES_STRATEGIES_ATTENTION_H
