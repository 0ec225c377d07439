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
  using Id = unsigned;

  /// Learns what the op needs of its dims.
  void addConstraintsOf(mlir::Operation *op);
  /// Learns that the shape assertion holds.
  void assume(nn::WithShapeOp assertion);

  Id sizeOf(mlir::Value tensor, size_t dim);
  Id assertedBy(nn::WithShapeOp assertion, size_t dim) {
    return elementsOf(assertion.getShape())[dim];
  }

  bool areEqual(Id a, Id b) const {
    return classes.findLeader(a) == classes.findLeader(b);
  }
  bool proves(nn::WithShapeOp assertion, size_t dim) {
    return areEqual(assertedBy(assertion, dim), sizeOf(assertion, dim));
  }

private:
  struct Term {
    std::optional<int64_t> constant;
    /// Null for a size plus a constant, which is the second operand.
    mlir::Operation *op = nullptr;
    llvm::SmallVector<Id, 2> operands;
  };

  Id add(Term term);
  Id constant(int64_t number);
  Id intern(mlir::Operation *op, llvm::ArrayRef<Id> operands);
  Id offset(Id base, int64_t amount);
  Id apply(mlir::Operation *op, llvm::ArrayRef<Id> operands);
  /// Returns the elements of a small tensor of integers as sizes, in row-major
  /// order.
  llvm::SmallVector<Id> elementsOf(mlir::Value tensor);
  /// Returns the elements of the op's result, or none if the op is not
  /// understood.
  llvm::SmallVector<Id> evaluate(mlir::Operation *op);

  std::vector<Term> terms;
  llvm::IntEqClasses classes;
  llvm::DenseMap<TensorDim, Id> dims;
  std::map<int64_t, Id> constants;
  /// The terms that have operands. Equal ones are made once, so there are few.
  llvm::SmallVector<Id> applications;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<Id>> elements;
  int depth = 0;
};

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_EQUALSIZES_H
