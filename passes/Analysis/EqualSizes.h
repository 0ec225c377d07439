#ifndef DISTOPT_PASSES_ANALYSIS_EQUALSIZES_H
#define DISTOPT_PASSES_ANALYSIS_EQUALSIZES_H

#include "distopt/NN/NN.h"

#include "llvm/ADT/IntEqClasses.h"

#include <map>

namespace distopt {

/// A tensor and the number of one of its dims.
using TensorDim = std::pair<mlir::Value, size_t>;
using DimGroup = llvm::SmallVector<TensorDim>;

/// Returns the groups of dims that the op needs to be equal, as far as its
/// types, its bodies or its rule tell.
llvm::SmallVector<DimGroup> equalDimsOf(mlir::Operation *op);

/// Proves sizes equal, which equal placeholder sizes do not. Each dim, each
/// constant and each result of arithmetic on them is a *size*. Two sizes are
/// equal if an op needs them to be, if a shape assertion says so, or if they
/// are the same arithmetic on equal sizes. All other sizes may differ.
class EqualSizes {
public:
  using Size = unsigned;

  /// Learns what the op needs of its dims.
  void addConstraintsOf(mlir::Operation *op);
  /// Learns that the shape assertion holds.
  void assume(nn::WithShapeOp assertion);
  /// Learns that two scalar integers are equal.
  void assume(mlir::Value a, mlir::Value b);

  Size sizeOf(mlir::Value tensor, size_t dim);
  Size assertedBy(nn::WithShapeOp assertion, size_t dim) {
    return elementsOf(assertion.getShape())[dim];
  }

  bool areEqual(Size a, Size b) const {
    return classes.findLeader(a) == classes.findLeader(b);
  }
  bool proves(nn::WithShapeOp assertion, size_t dim) {
    return areEqual(assertedBy(assertion, dim), sizeOf(assertion, dim));
  }
  /// Whether `size` is `part`, or is computed from it.
  bool dependsOn(Size size, Size part) const;
  /// Whether `size` is `base` plus or minus a constant that is not zero.
  bool isOffsetFrom(Size size, Size base) const;

private:
  struct Term {
    std::optional<int64_t> constant;
    /// Null for a size plus a constant, which is the second operand.
    mlir::Operation *op = nullptr;
    llvm::SmallVector<Size, 2> operands;
  };

  Size add(Term term);
  Size constant(int64_t number);
  Size intern(mlir::Operation *op, llvm::ArrayRef<Size> operands);
  Size offset(Size base, int64_t amount);
  Size apply(mlir::Operation *op, llvm::ArrayRef<Size> operands);
  /// Returns the elements of a small tensor of integers as sizes, in row-major
  /// order.
  llvm::SmallVector<Size> elementsOf(mlir::Value tensor);
  /// Returns the elements of the op's result, or none if the op is not
  /// understood.
  llvm::SmallVector<Size> evaluate(mlir::Operation *op);

  std::vector<Term> terms;
  llvm::IntEqClasses classes;
  llvm::DenseMap<TensorDim, Size> dims;
  std::map<int64_t, Size> constants;
  /// The terms that have operands. Equal ones are made once, so there are few.
  llvm::SmallVector<Size> applications;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<Size>> elements;
  int depth = 0;
};

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_EQUALSIZES_H
