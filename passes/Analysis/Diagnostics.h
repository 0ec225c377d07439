#ifndef DISTOPT_PASSES_ANALYSIS_DIAGNOSTICS_H
#define DISTOPT_PASSES_ANALYSIS_DIAGNOSTICS_H

#include "distopt/Passes/Passes.h"

namespace distopt {

/// An op in the user's terms, such as `nn.reduce of module "model.norm"`.
std::string describe(mlir::Operation *op);

/// Runs `work`, and turns an `Error` that it throws into a diagnostic.
mlir::LogicalResult diagnoseErrors(mlir::ModuleOp module,
                                   llvm::function_ref<void()> work);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_DIAGNOSTICS_H
