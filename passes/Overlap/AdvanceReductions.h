#ifndef DISTOPT_PASSES_OVERLAP_ADVANCEREDUCTIONS_H
#define DISTOPT_PASSES_OVERLAP_ADVANCEREDUCTIONS_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// Moves the reductions of the last task into the tasks that compute their
/// operands. Ops that only turn such an operand into a result of the program
/// move too. The reduction of a sum over micro-batches stays, since that sum is
/// not complete before the last micro-batch.
void advanceReductions(mlir::func::FuncOp main,
                       const mlir::SymbolTable &symbols);

} // namespace distopt

#endif // DISTOPT_PASSES_OVERLAP_ADVANCEREDUCTIONS_H
