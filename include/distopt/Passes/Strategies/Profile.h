#ifndef DISTOPT_PASSES_STRATEGIES_PROFILE_H
#define DISTOPT_PASSES_STRATEGIES_PROFILE_H

#include "distopt/Plan/Plan.h"
#include "distopt/Search/ModelProfile.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace distopt {

/// Describes an imported program of static shapes to a search. It applies the
/// styles of `settings` for that, so the function is of no use afterwards.
mlir::FailureOr<ModelProfile> profileModel(mlir::func::FuncOp function,
                                           Plan settings);

} // namespace distopt

#endif // DISTOPT_PASSES_STRATEGIES_PROFILE_H
