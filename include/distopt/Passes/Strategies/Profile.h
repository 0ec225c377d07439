#ifndef DISTOPT_PASSES_STRATEGIES_PROFILE_H
#define DISTOPT_PASSES_STRATEGIES_PROFILE_H

#include "distopt/Plan/Plan.h"
#include "distopt/Search/ModelProfile.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace distopt {

/// Summarises an imported program of static shapes for the plan search. The
/// styles of `settings` are applied to the function on the way, so the caller
/// must discard the function afterwards.
mlir::FailureOr<ModelProfile> profileModel(mlir::func::FuncOp function,
                                           Plan settings);

} // namespace distopt

#endif // DISTOPT_PASSES_STRATEGIES_PROFILE_H
