#ifndef DISTOPT_PASSES_PIPELINE_SAVEDVALUES_H
#define DISTOPT_PASSES_PIPELINE_SAVEDVALUES_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// Has the backward pass compute again, and so not save, the forward values
/// that cost it no extra pass over memory: views, and short elementwise
/// formulas of values that are saved anyway, if their users fuse them.
void recomputeFreeValues(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_PIPELINE_SAVEDVALUES_H
