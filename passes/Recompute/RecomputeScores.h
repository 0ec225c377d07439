#ifndef DISTOPT_PASSES_RECOMPUTE_RECOMPUTESCORES_H
#define DISTOPT_PASSES_RECOMPUTE_RECOMPUTESCORES_H

#include "distopt/Passes/Passes.h"

namespace distopt {

/// Has each backward pass of an attention compute the scores again, from the
/// queries, the keys and the rows' statistics. Then no scores are saved, and
/// `nn-block-attention` need never store them whole. It goes by the data flow,
/// so it also finds a backward pass that another framework has written.
void recomputeScores(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_RECOMPUTE_RECOMPUTESCORES_H
