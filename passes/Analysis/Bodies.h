#ifndef DISTOPT_PASSES_ANALYSIS_BODIES_H
#define DISTOPT_PASSES_ANALYSIS_BODIES_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// The blocks of a function, or of a loop or a branch, and the blocks of all
/// loops, branches and custom gradients inside it. Outer blocks come first.
llvm::SmallVector<mlir::Block *> bodiesOf(mlir::Operation *op);

/// The ops in `bodiesOf(op)`, terminators included.
llvm::SmallVector<mlir::Operation *> opsIn(mlir::Operation *op);

/// The arguments of `bodiesOf(op)`, and the results of `opsIn(op)`.
llvm::SmallVector<mlir::Value> valuesIn(mlir::Operation *op);

/// Gives a function the types of its arguments and of what it returns.
void deriveType(mlir::func::FuncOp function);

/// The operands and values through which one tensor passes into, around and out
/// of a loop or a branch. All of them must have the same layout. In
///
///     %y = nn.for 3 (%x) ... {
///     ^body(%sofar: tensor<8xf32>):
///       ...
///       nn.yield %next
///
/// the sources are the uses of %x and %next, and the targets are %sofar and %y.
struct TiedValues {
  llvm::SmallVector<mlir::OpOperand *, 2> sources;
  /// Arguments of bodies, and last the op's result if the tensor leaves the op.
  llvm::SmallVector<mlir::Value, 2> targets;

  bool hasResult() const {
    return !targets.empty() && llvm::isa<mlir::OpResult>(targets.back());
  }
};

llvm::SmallVector<TiedValues> tiedValuesOf(ControlOpInterface op);

/// Annotates all of the tied operands and values with `layout`.
void setLayout(const TiedValues &tied, const Layout &layout);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_BODIES_H
