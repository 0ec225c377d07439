#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_SHAPEASSERTIONS_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_SHAPEASSERTIONS_H

#include "passes/Import/Stablehlo/Foreign/Ties.h"

namespace distopt::stablehlo {

/// What JAX asserts of symbolic shapes: that two dims are one symbol, that a
/// dim is a multiple of one, or that a symbol is within bounds.
class ShapeAssertions {
public:
  /// Notes what `main` asserts, before its calls are inlined.
  explicit ShapeAssertions(mlir::func::FuncOp main);

  /// Erases the custom calls, once the calls are inlined.
  void dropAssertions();

  /// If `op` holds an assertion's two sides, which are imported by now, makes
  /// that a tie or a condition of the program, and erases the op.
  mlir::LogicalResult apply(mlir::Operation *op, Ties &ties);
  bool areApplied() const { return holders.empty(); }

private:
  mlir::func::FuncOp main;
  /// Temporary ops whose operands, as uses, follow two sizes through the
  /// import. They are mapped to whether the first must equal the second, or
  /// else be at least as large.
  llvm::DenseMap<mlir::Operation *, bool> holders;
};

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_SHAPEASSERTIONS_H
