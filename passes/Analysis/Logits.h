#ifndef DISTOPT_PASSES_ANALYSIS_LOGITS_H
#define DISTOPT_PASSES_ANALYSIS_LOGITS_H

#include "distopt/NN/NN.h"

namespace distopt {

/// Marks the matmul of a head with large logits. It is set before partitioning,
/// since ranks with uneven shards of the classes must still agree on their
/// collectives.
constexpr llvm::StringLiteral kHead = "exec.head";

/// The product of many rows and a wide matrix, whose result is normalised along
/// its last dim, as a language model's head and its cross entropy are.
struct Head {
  /// Returns the head whose matmul is `op`, if there is one. `shape` is that of
  /// the op's result on one rank.
  static std::optional<Head> of(mlir::Operation *op, const Sizes &shape);

  /// Whether the logits are worth a loop, and are far larger than the head's
  /// input.
  bool isLarge() const;
  /// Whether a tensor has an element for each logit, with the classes last.
  bool isWide(mlir::Value tensor) const;

  mlir::Operation *product = nullptr;
  /// The operand that is the matrix.
  unsigned weight = 1;
  /// The logits' rows and columns on a rank, and the most rows that a block of
  /// them should have.
  Size rows = 1;
  int64_t classes = 1, blockRows = 1;
};

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_LOGITS_H
