#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_SHAPEASSERTIONS_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_SHAPEASSERTIONS_H

#include "distopt/NN/NN.h"

namespace distopt {

/// What JAX asserts of symbolic shapes: that two dims are one symbol, or that a
/// dim is a multiple of one. The ops compute their sizes from the symbols, so
/// only this shows that a slice or a reshape keeps a dim as it is.
class ShapeAssertions {
public:
  /// Notes the equalities that `main` asserts, before its calls are inlined.
  explicit ShapeAssertions(mlir::func::FuncOp main);

  /// `nn-specialize` checks what the ops need of the shapes by itself.
  void dropAssertions();
  /// Simplifies the imported ops by the equalities, and forgets those.
  void apply();

private:
  mlir::func::FuncOp main;
  /// Each has two equal operands, which it follows through the import.
  llvm::SmallVector<mlir::Operation *> holders;
};

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_SHAPEASSERTIONS_H
