#ifndef DISTOPT_PASSES_ANALYSIS_NAMING_H
#define DISTOPT_PASSES_ANALYSIS_NAMING_H

#include "NamedSizes.h"

/// The first and the last step of `nameSizes`, for an importer that works out
/// the sizes in between by itself.
namespace distopt {

/// Returns the shapes that are given, and a symbol for each other dynamic dim.
mlir::FailureOr<llvm::SmallVector<Sizes>>
shapesOfArguments(mlir::func::FuncOp main, const NamedShapes &shapes);

/// Completes a program whose values all have their sizes, and verifies it.
mlir::LogicalResult finishNaming(mlir::ModuleOp module,
                                 mlir::func::FuncOp main);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_NAMING_H
