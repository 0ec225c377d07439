#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_SHAPEASSERTIONS_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_SHAPEASSERTIONS_H

#include "distopt/NN/NN.h"

namespace distopt::stablehlo {

/// What JAX asserts of symbolic shapes: that two dims are one symbol, or that a
/// dim is a multiple of one. The ops compute their sizes from the symbols, so
/// only the assertions show that a slice or a reshape keeps a dim as it is.
class ShapeAssertions {
public:
  /// Notes the equalities that `main` asserts, before its calls are inlined.
  explicit ShapeAssertions(mlir::func::FuncOp main);

  /// Erases the assertions, because `nn-specialize` checks by itself what the
  /// ops need of the shapes.
  void dropAssertions();
  /// Simplifies the imported ops by the equalities, and then forgets them.
  void apply();

private:
  mlir::func::FuncOp main;
  /// Temporary ops whose two operands are equal. As uses, the operands follow
  /// their values through the import.
  llvm::SmallVector<mlir::Operation *> holders;
};

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_SHAPEASSERTIONS_H
