#ifndef DISTOPT_PASSES_ANALYSIS_NAMEDSIZES_H
#define DISTOPT_PASSES_ANALYSIS_NAMEDSIZES_H

#include "distopt/Passes/Passes.h"
#include "distopt/Support/Size.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

/// A program's sizes are numbers, or formulas of named symbols. A `?` of the
/// source gets a formula before any pass but the importers sees it, and the
/// passes then work on formulas as they do on numbers; see `Size`.
namespace distopt {

using NamedShapes = std::map<std::string, Shape>;

/// Whether some of the module's sizes are formulas.
bool hasNamedSizes(mlir::Operation *op);

/// Gives each `?` of `@main` a size. An argument that `shapes` names has that
/// shape, each other dynamic dim of an argument is a symbol, and all other
/// sizes follow from those.
mlir::LogicalResult nameSizes(mlir::ModuleOp module, const NamedShapes &shapes);

/// Makes conditions of what the ops need of the symbols: that no size is
/// negative, and that no op reaches outside a tensor.
void assumeValidSizes(mlir::func::FuncOp main);

/// Puts numbers in place of some symbols, in a program that is not sharded yet.
/// It is an error if they break one of the program's conditions.
mlir::LogicalResult fixSymbols(mlir::ModuleOp module,
                               const SymbolValues &values);

/// Makes a size a multiple of `factor` by replacing its symbol, if it has one
/// and is such a multiple in the example. A new `SizeScope` is needed
/// afterwards.
void makeMultiple(mlir::ModuleOp module, Size size, int64_t factor);

/// Returns the names by which a shape can be given for an argument of `@main`.
std::vector<std::string> namesOf(mlir::BlockArgument argument);

/// Runs `work` in the `SizeScope` of the module's example, and adds the
/// conditions that it relies on to the module's. An `Error` becomes a
/// diagnostic.
mlir::LogicalResult
runInSizeScope(mlir::ModuleOp module,
               llvm::function_ref<mlir::LogicalResult()> work);

/// If such work has failed for want of numbers, returns the symbols that it
/// needed.
std::set<std::string> symbolsThatMustBeStatic(mlir::ModuleOp module);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_NAMEDSIZES_H
