#ifndef DISTOPT_PASSES_STRATEGIES_DIMFLOW_H
#define DISTOPT_PASSES_STRATEGIES_DIMFLOW_H

#include "passes/Analysis/Provenance.h"

#include <set>

namespace distopt {

/// Follows the dims of a program's inputs forward through the ops' rules. Dims
/// that an op aligns element by element form one *class*.
///
/// In `embed(ids) + embed(positions)`, with `ids` of [B, S] and `positions` of
/// [S], dim 1 of `ids` and dim 0 of `positions` are one class, and dim 0 of
/// `ids` is another, even if B equals S. A dim of size 1 is not followed.
class DimFlow {
public:
  using Class = unsigned;

  /// What the program does with a class.
  struct Uses {
    /// A parameter has such a dim.
    bool isOfParameter = false;
    /// It takes part in a matmul, or in a value that the model's tensors make.
    bool isComputedOn = false;
    /// An op picks elements along it by index.
    bool isIndexed = false;
    /// It is a free dim of matmuls that see no other input's dim 0.
    bool hasOwnTower = false;
    /// An op shifts it or needs it whole, as a slice or a softmax does.
    bool isMixed = false;
  };

  explicit DimFlow(mlir::func::FuncOp function);

  Class classOf(mlir::BlockArgument input, unsigned dim) const {
    return find(firstDims.at(input) + dim);
  }
  const Uses &usesOf(Class dims) const { return uses[dims]; }
  /// Whether some op reduces `inner` for each element of `outer`.
  bool isReducedWithin(Class inner, Class outer) const {
    return reductions.contains({inner, outer});
  }
  bool has(mlir::Value value, Class dims) const;
  /// Whether the model works on each of the rows alone, and the results are
  /// linear in its sums over them, as micro-batches need. In doubt it says no.
  bool isOnlySummed(Class rows, const Provenance &provenance) const;

private:
  /// Where a class is in a tensor or in a rule: in which dim or factor, and
  /// how many times it repeats there. Merging [B, S] repeats S, B times.
  struct Mark {
    Class dims;
    int place;
    int64_t repeats = 1;
  };
  using Marks = llvm::SmallVector<Mark, 4>;

  /// The mark of every dim of a parameter, which joins no class.
  static constexpr Class kParameter = 0;

  Class find(Class dims) const;
  void unite(Class left, Class right);
  /// Adds a mark, or unites its class with that of the mark that is there.
  void align(Marks &marks, Mark added);

  bool readsModel(mlir::Operation *op) const;
  void follow(mlir::Block &block);
  void followBodies(mlir::Operation *control);
  void follow(mlir::Operation *op, const Rule &rule);
  Marks marksOnFactors(mlir::Operation *op, const Rule &rule);
  void noteUses(mlir::Operation *op, const Rule &rule, const Marks &kept,
                const Marks &dropped);
  /// Moves what was noted of each dim to its final class.
  void settle();

  mlir::func::FuncOp function;
  /// The classes of the inputs' dims 0.
  std::set<Class> leading;
  /// The values that depend on a parameter or a buffer.
  llvm::DenseSet<mlir::Value> ofModel;
  llvm::DenseMap<mlir::Value, Class> firstDims;
  llvm::DenseMap<mlir::Value, Marks> marks;
  /// A union-find forest over the dims of all inputs.
  std::vector<Class> parents;
  std::vector<Uses> uses;
  std::set<std::pair<Class, Class>> reductions;
  /// For each matmul, the classes of its result.
  std::set<std::set<Class>> matmuls;
};

} // namespace distopt

#endif // DISTOPT_PASSES_STRATEGIES_DIMFLOW_H
