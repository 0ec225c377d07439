#ifndef DISTOPT_PASSES_IMPORT_SIZES_SIZESOLVER_H
#define DISTOPT_PASSES_IMPORT_SIZES_SIZESOLVER_H

#include "passes/Analysis/EqualSizes.h"

namespace distopt {

/// Works out the sizes of a function's dynamic dims, which have placeholder
/// sizes, from the sizes that are given. It adds ops to the function.
class SizeSolver {
public:
  explicit SizeSolver(mlir::func::FuncOp function);

  mlir::LogicalResult give(mlir::Value value, const Shape &shape);
  /// Fails if some op cannot have the sizes that other ops give it.
  mlir::LogicalResult solve();
  /// Returns `kDynamic` for each size that is not known.
  Shape shapeOf(mlir::Value value) const;

private:
  /// Dims that one op needs to be equal.
  struct Equality {
    mlir::Operation *op;
    DimGroup dims;
  };

  void relate(mlir::Operation *op);

  mlir::LogicalResult learn(TensorDim dim, int64_t size, mlir::Operation *from);
  mlir::LogicalResult solve(const Equality &equality);
  mlir::LogicalResult solve(nn::ReshapeOp op);
  mlir::LogicalResult solve(nn::ConcatOp op);
  mlir::LogicalResult solve(nn::WithShapeOp op);
  std::optional<Shape> promisedBy(nn::WithShapeOp op) const;

  mlir::func::FuncOp function;
  std::vector<Equality> equalities;
  /// The ops whose sizes are tied by arithmetic.
  llvm::SmallVector<mlir::Operation *> others;
  llvm::DenseMap<TensorDim, int64_t> known;
};

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_SIZES_SIZESOLVER_H
