#ifndef DISTOPT_PASSES_IMPORT_LINALG_NEST_H
#define DISTOPT_PASSES_IMPORT_LINALG_NEST_H

#include "distopt/Linalg/Structure.h"

namespace distopt::structured {

/// Loops around scalar ops, from which parts are built as ops of their own.
///
/// A part has copies of just the scalar ops that it needs, wherever those are,
/// so it uses nothing but its operands. Each `tensor.extract` among them
/// becomes a gather and one more operand. What cannot be built throws an
/// `Error` that goes on from the name of the op that is being imported.
class Nest {
public:
  /// A tensor, and which of its elements an iteration means.
  struct Access {
    mlir::Value tensor;
    mlir::AffineMap map;
  };
  /// Builds what a body yields, from the copies of the scalars that were asked
  /// for.
  using Finish = llvm::function_ref<llvm::SmallVector<mlir::Value>(
      mlir::ImplicitLocOpBuilder &body, mlir::ValueRange scalars)>;

  Nest(mlir::ImplicitLocOpBuilder &builder, Shape sizes);

  const Shape &sizes() const { return loopSizes; }
  Loops allLoops() const;
  /// The access without its dims of size 1 that no loop moves along.
  Access squeezed(Access access) const;

  /// Says that a scalar is the element of a tensor.
  void read(mlir::Value scalar, Access access);
  /// Says that a scalar counts a loop, as `linalg.index` does.
  void count(mlir::Value scalar, int64_t loop) { counters[scalar] = loop; }

  bool isRead(mlir::Value scalar) const { return reads.contains(scalar); }
  bool dependsOn(mlir::Value scalar, mlir::ValueRange others) const;
  /// The loops along which some of the scalars change, ascending.
  Loops loopsOf(mlir::ValueRange scalars);

  /// A tensor of the scalar's values, with a dim for each of `loops`. For an
  /// `index`, it is of i64.
  mlir::Value evaluate(mlir::Value scalar, const Loops &loops);
  /// Where the scalar's values are, once they are computed if need be.
  Access locate(mlir::Value scalar);

  /// An op over `loops`. If its body reads the elements of `outputs`, they are
  /// `sofar`.
  mlir::linalg::GenericOp build(const Loops &loops, mlir::ValueRange scalars,
                                llvm::ArrayRef<Access> outputs,
                                mlir::ValueRange sofar, Finish finish);

private:
  /// All that some scalars are made of.
  struct Slice {
    /// Each after those that it uses.
    llvm::SmallVector<mlir::Operation *> ops;
    llvm::SetVector<mlir::Value> leaves;
  };

  Slice sliceOf(mlir::ValueRange scalars) const;
  /// The same, after turning each `tensor.extract` in it into a read.
  Slice sliceWithoutLookups(mlir::ValueRange scalars);
  Access lookUp(mlir::Value table, mlir::ValueRange indices);

  mlir::ImplicitLocOpBuilder &builder;
  Shape loopSizes;
  llvm::DenseMap<mlir::Value, Access> reads;
  llvm::DenseMap<mlir::Value, int64_t> counters;
};

/// A scalar of a function, as a tensor of no dims.
nn::Expr asTensor(mlir::ImplicitLocOpBuilder &builder, mlir::Value scalar);

} // namespace distopt::structured

#endif // DISTOPT_PASSES_IMPORT_LINALG_NEST_H
