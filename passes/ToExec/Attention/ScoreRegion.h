#ifndef DISTOPT_PASSES_TOEXEC_ATTENTION_SCOREREGION_H
#define DISTOPT_PASSES_TOEXEC_ATTENTION_SCOREREGION_H

#include "passes/Analysis/AttentionScores.h"

namespace distopt {

/// Which dims of a tensor count the scores' rows and their columns.
struct ScoreDims {
  std::optional<size_t> row, column;

  bool hasBoth() const { return row && column; }
  bool operator==(const ScoreDims &) const = default;
};

/// The ops of an attention's forward or backward pass, from the matmuls that
/// make scores to the ops that consume them. The rows are independent, except
/// that some results are sums over the rows.
struct ScoreRegion {
  struct Member {
    mlir::Operation *op = nullptr;
    llvm::SmallVector<ScoreDims> operands;
    ScoreDims result;
  };

  /// Returns the region around the matmul `product`, or nothing if the scores
  /// would have to be stored even after blocking.
  static std::optional<ScoreRegion> find(mlir::Operation *product,
                                         ScoreDims dims);

  int64_t rows = 0, columns = 0;
  /// The region's ops, in program order.
  std::vector<Member> members;
  /// The members whose results are needed outside the region, and are not
  /// scores.
  std::vector<Member> outputs;
  /// The ops that must come after the scores, among the members and the ops
  /// that lie between them.
  llvm::SetVector<mlir::Operation *> dependents;
};

} // namespace distopt

#endif // DISTOPT_PASSES_TOEXEC_ATTENTION_SCOREREGION_H
