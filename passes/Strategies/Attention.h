#ifndef DISTOPT_PASSES_STRATEGIES_ATTENTION_H
#define DISTOPT_PASSES_STRATEGIES_ATTENTION_H

#include "distopt/NN/NN.h"
#include "passes/Analysis/Provenance.h"

namespace distopt {

/// An attention as two matmuls of activations. The first computes the scores.
/// After some ops that keep the scores' shape, the second multiplies the scores
/// by the values.
struct Attention {
  struct Dims {
    size_t sequence = 0;
    std::optional<size_t> heads;
  };

  struct Operand : Dims {
    mlir::OpOperand *use = nullptr;
  };

  Operand query, key, value;
  /// The dims of the second matmul's result.
  Dims output;

  /// Returns the attention whose second matmul is `op`, if there is one.
  static std::optional<Attention> endingIn(mlir::Operation *op,
                                           const Provenance &provenance);
};

} // namespace distopt

#endif // DISTOPT_PASSES_STRATEGIES_ATTENTION_H
