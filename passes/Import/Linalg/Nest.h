#ifndef DISTOPT_PASSES_IMPORT_LINALG_NEST_H
#define DISTOPT_PASSES_IMPORT_LINALG_NEST_H

#include "distopt/Linalg/Structure.h"

namespace distopt::structured {

/// A loop nest around scalar ops, from which parts are built as ops of their
/// own. `checkScalars` must have accepted every scalar that a part needs.
class Nest {
public:
  /// An einsum has a letter for each loop.
  static constexpr size_t kMaxLoops = 24;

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
  /// Returns the access without its dims of size 1 that no loop moves along.
  Access squeezed(Access access) const;
  /// Returns the map of such an access to a tensor of `shape`.
  static mlir::AffineMap squeezed(mlir::AffineMap map,
                                  llvm::ArrayRef<int64_t> shape);

  /// Says that a scalar is the element of a tensor.
  void read(mlir::Value scalar, Access access);
  /// Says that a scalar counts a loop, as `linalg.index` does.
  void count(mlir::Value scalar, int64_t loop) { counters[scalar] = loop; }

  bool isRead(mlir::Value scalar) const { return reads.contains(scalar); }
  bool dependsOn(mlir::Value scalar, mlir::ValueRange others) const;
  /// Returns the loops along which some of the scalars change, ascending.
  Loops loopsOf(mlir::ValueRange scalars);

  /// Builds a tensor of the scalar's values, with a dim for each of `loops`. An
  /// `index` becomes an i64.
  mlir::Value evaluate(mlir::Value scalar, const Loops &loops);
  /// Returns where the scalar's values are, and computes them first if need be.
  Access locate(mlir::Value scalar);

  /// Builds an op over `loops` that computes `scalars`. `running` are the
  /// scalars that stand for the present elements of `outputs`, if the body
  /// reads those.
  mlir::linalg::GenericOp build(const Loops &loops, mlir::ValueRange scalars,
                                llvm::ArrayRef<Access> outputs,
                                mlir::ValueRange running, Finish finish);

private:
  /// The backward slice of some scalars.
  struct Slice {
    /// Each op comes after the ops that it uses.
    llvm::SmallVector<mlir::Operation *> ops;
    llvm::SetVector<mlir::Value> leaves;
  };

  Slice sliceOf(mlir::ValueRange scalars) const;
  /// Returns the slice after turning each `tensor.extract` in it into a read.
  Slice sliceWithoutLookups(mlir::ValueRange scalars);
  Access lookUp(mlir::Value table, mlir::ValueRange indices);

  mlir::ImplicitLocOpBuilder &builder;
  Shape loopSizes;
  llvm::DenseMap<mlir::Value, Access> reads;
  llvm::DenseMap<mlir::Value, int64_t> counters;
};

/// Checks that a nest can compute the scalars that `user` needs. They must come
/// from supported ops, and in the end from the arguments of `user`'s own body.
mlir::LogicalResult checkScalars(mlir::Operation *user,
                                 mlir::ValueRange scalars);

/// Builds a scalar of a function as a tensor of no dims.
nn::Expr asTensor(mlir::ImplicitLocOpBuilder &builder, mlir::Value scalar);

} // namespace distopt::structured

#endif // DISTOPT_PASSES_IMPORT_LINALG_NEST_H
