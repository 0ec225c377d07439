#ifndef DISTOPT_PASSES_RECOMPUTE_RECOMPUTE_H
#define DISTOPT_PASSES_RECOMPUTE_RECOMPUTE_H

#include "distopt/Passes/Passes.h"

namespace distopt {

/// Gives the backward pass copies of the forward ops that are marked
/// `dist.recompute`, each just before the first op that needs it, and removes
/// the marks.
void recomputeMarkedOps(mlir::func::FuncOp function);

/// The same for the forward values that cost it no extra pass over memory:
/// views, and short elementwise formulas of values that are saved anyway, if
/// their users fuse them.
void recomputeFreeValues(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_RECOMPUTE_RECOMPUTE_H
