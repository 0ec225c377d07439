#ifndef DISTOPT_PASSES_ANALYSIS_BODIES_H
#define DISTOPT_PASSES_ANALYSIS_BODIES_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// The blocks of a function, or of a loop or a branch, and those of all loops
/// and branches inside it. Outer ones come first.
llvm::SmallVector<mlir::Block *> bodiesOf(mlir::Operation *op);

/// The ops of those blocks, terminators too.
llvm::SmallVector<mlir::Operation *> opsIn(mlir::Operation *op);

/// Their arguments, and their ops' results.
llvm::SmallVector<mlir::Value> valuesIn(mlir::Operation *op);

/// Gives a function the types of its arguments and of what it returns.
void deriveType(mlir::func::FuncOp function);

/// The places through which one tensor passes into, around and out of a loop
/// or a branch. It has the same layout in all of them.
struct Tie {
  llvm::SmallVector<mlir::OpOperand *, 2> sources;
  /// Arguments of bodies, and last the op's result if the tie has one.
  llvm::SmallVector<mlir::Value, 2> targets;

  bool hasResult() const {
    return !targets.empty() && llvm::isa<mlir::OpResult>(targets.back());
  }
};

llvm::SmallVector<Tie> tiesOf(ControlOpInterface op);

/// Says that the tie's tensor has that layout everywhere.
void setLayout(const Tie &tie, const Layout &layout);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_BODIES_H
