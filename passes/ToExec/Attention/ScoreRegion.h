#ifndef DISTOPT_PASSES_TOEXEC_ATTENTION_SCOREREGION_H
#define DISTOPT_PASSES_TOEXEC_ATTENTION_SCOREREGION_H

#include "passes/Analysis/Scores.h"

namespace distopt {

/// Which dims of a tensor count the scores' rows and their columns.
struct ScoreDims {
  std::optional<size_t> row, column;

  bool hasBoth() const { return row && column; }
  bool operator==(const ScoreDims &) const = default;
};

/// The ops of one pass of an attention, forward or backward, from the products
/// that make scores to those that use them up. No row needs anything of
/// another, except that some results are sums over the rows.
struct ScoreRegion {
  struct Member {
    mlir::Operation *op = nullptr;
    llvm::SmallVector<ScoreDims> operands;
    ScoreDims result;
  };

  /// Nothing, if the scores would have to be stored all the same.
  static std::optional<ScoreRegion> find(mlir::Operation *product,
                                         ScoreDims dims);

  int64_t rows = 0, columns = 0;
  /// In the order of their block.
  std::vector<Member> members;
  /// Those whose results are needed elsewhere, and are not scores.
  std::vector<Member> outputs;
  /// The ops among the members, and between them, that must come after the
  /// scores.
  llvm::SetVector<mlir::Operation *> dependents;
};

} // namespace distopt

#endif // DISTOPT_PASSES_TOEXEC_ATTENTION_SCOREREGION_H
