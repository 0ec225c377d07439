#ifndef DISTOPT_PASSES_ANALYSIS_SIZESOLVER_H
#define DISTOPT_PASSES_ANALYSIS_SIZESOLVER_H

#include "EqualSizes.h"

namespace distopt {

struct Replacement {
  Size symbol, by;
};

/// Returns what to put in place of one symbol so that two sizes that differ
/// become equal, if there is such a thing.
std::optional<Replacement> replacementThatEquates(Size one, Size other);

/// Works out the sizes of a function's dynamic dims, which have placeholder
/// sizes, from the numbers or the formulas that are given. It adds ops to the
/// function.
class SizeSolver {
public:
  explicit SizeSolver(mlir::func::FuncOp function);

  mlir::LogicalResult give(mlir::Value value, const Sizes &shape);
  /// Fails if some op cannot have the sizes that other ops give it.
  mlir::LogicalResult solve();
  /// Returns `kDynamic` for each size that is not known.
  Sizes shapeOf(mlir::Value value) const;
  /// Returns `kDynamic` for each dynamic dim.
  Sizes declaredShapeOf(mlir::Value value) const;

private:
  /// Dims that one op needs to be equal.
  struct Equality {
    mlir::Operation *op;
    DimGroup dims;
  };

  void relate(mlir::Operation *op);

  mlir::LogicalResult learn(TensorDim dim, Size size, mlir::Operation *from);
  /// Makes two sizes equal by replacing a symbol, if that is possible.
  bool unify(Size one, Size other);
  mlir::LogicalResult solve(const Equality &equality);
  mlir::LogicalResult solve(nn::ReshapeOp op);
  mlir::LogicalResult solve(nn::ConcatOp op);
  mlir::LogicalResult solve(nn::WithShapeOp op);
  mlir::LogicalResult solveShards(mlir::Operation *op, mlir::Value global,
                                  mlir::Value local, dist::ShardingAttr blocks);
  std::optional<Sizes> promisedBy(nn::WithShapeOp op) const;

  /// Counts what has been learned and replaced.
  int64_t changes = 0;
  mlir::func::FuncOp function;
  std::vector<Equality> equalities;
  /// The ops whose sizes are tied by arithmetic.
  llvm::SmallVector<mlir::Operation *> others;
  llvm::DenseMap<TensorDim, Size> known;
};

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_SIZESOLVER_H
