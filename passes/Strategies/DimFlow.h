#ifndef DISTOPT_PASSES_STRATEGIES_DIMFLOW_H
#define DISTOPT_PASSES_STRATEGIES_DIMFLOW_H

#include "passes/Analysis/Provenance.h"

#include <set>

namespace distopt {

/// Follows the dims of a program's inputs forward through the ops' rules. Dims
/// that an op aligns element by element form one *dim set*.
///
/// In `embed(ids) + embed(positions)`, with `ids` of [B, S] and `positions` of
/// [S], dim 1 of `ids` and dim 0 of `positions` are one set, and dim 0 of
/// `ids` is another, even if B equals S. A dim of size 1 is not followed.
class DimFlow {
public:
  using DimSet = unsigned;

  /// What the program does with a dim set.
  struct Usage {
    /// A parameter has such a dim.
    bool isOfParameter = false;
    /// The dim takes part in a matmul, or in a value that depends on the
    /// model's tensors.
    bool isComputedOn = false;
    /// An op picks elements along the dim by index.
    bool isIndexed = false;
    /// The dim is a free dim of a matmul that sees no other input's dim 0, as
    /// in one tower of a two-tower model.
    bool hasOwnTower = false;
    /// An op shifts the dim or needs it unsharded, as a slice or a softmax
    /// does.
    bool isMixed = false;
  };

  explicit DimFlow(mlir::func::FuncOp function);

  DimSet dimSetOf(mlir::BlockArgument input, unsigned dim) const {
    return find(firstDims.at(input) + dim);
  }
  const Usage &usageOf(DimSet dims) const { return usages[dims]; }
  /// Whether some op reduces `inner` for each element of `outer`.
  bool isReducedWithin(DimSet inner, DimSet outer) const {
    return reductions.contains({inner, outer});
  }
  bool has(mlir::Value value, DimSet dims) const;
  /// Whether the model works on each of the rows alone, and the results are
  /// linear in its sums over them, as micro-batches need. The answer is
  /// conservative.
  bool isOnlySummed(DimSet rows, const Provenance &provenance) const;
  /// Whether the rows pass through a tower of their own, and no layer follows
  /// where they meet each other or other rows. A prepass can then serve them.
  bool isOnlyCompared(DimSet rows, const Provenance &provenance) const;

private:
  /// Says which dim of a tensor, or which factor of a rule, holds a dim set,
  /// and how many times the set repeats there. Flattening [B, S] repeats S, B
  /// times.
  struct Occurrence {
    DimSet dims;
    int position;
    Size repeats = 1;
  };
  using Occurrences = llvm::SmallVector<Occurrence, 4>;

  /// The set that stands for every dim of a parameter. It is never united with
  /// another set.
  static constexpr DimSet kParameter = 0;

  DimSet find(DimSet dims) const;
  void unite(DimSet left, DimSet right);
  /// Adds an occurrence. If another is at that position already, unites their
  /// sets instead.
  void align(Occurrences &occurrences, Occurrence added);

  bool readsModel(mlir::Operation *op) const;
  void follow(mlir::Block &block);
  void pass(mlir::ValueRange sources, mlir::ValueRange targets);
  void followBodies(mlir::Operation *control);
  void follow(mlir::Operation *op, const Rule &rule);
  Occurrences occurrencesOnFactors(mlir::Operation *op, const Rule &rule);
  void noteUsage(mlir::Operation *op, const Rule &rule, const Occurrences &kept,
                 const Occurrences &dropped);
  /// Merges the usage of each dim into the root of its set.
  void mergeUsages();

  mlir::func::FuncOp function;
  /// The sets that hold dim 0 of some input.
  std::set<DimSet> leading;
  /// The values that depend on a parameter or a buffer.
  llvm::DenseSet<mlir::Value> ofModel;
  llvm::DenseMap<mlir::Value, DimSet> firstDims;
  llvm::DenseMap<mlir::Value, Occurrences> occurrences;
  /// A union-find forest over the dims of all inputs.
  std::vector<DimSet> parents;
  std::vector<Usage> usages;
  std::set<std::pair<DimSet, DimSet>> reductions;
  /// For each matmul, the dim sets that its result has.
  std::set<std::set<DimSet>> matmuls;
};

} // namespace distopt

#endif // DISTOPT_PASSES_STRATEGIES_DIMFLOW_H
