#ifndef DISTOPT_PASSES_ANALYSIS_DIAGNOSTICS_H
#define DISTOPT_PASSES_ANALYSIS_DIAGNOSTICS_H

#include "distopt/Passes/Passes.h"

#include "mlir/IR/Remarks.h"

namespace distopt {

/// An op in the user's terms, such as `nn.reduce of module "model.norm"`.
std::string describe(mlir::Operation *op);

/// An error about a whole file, such as the plan.
mlir::InFlightDiagnostic emitErrorIn(mlir::MLIRContext *context,
                                     llvm::StringRef file);

/// A remark on what a pass has done for an op, or could not do. The pass's name
/// is its category, by which `--remarks-filter` chooses.
mlir::remark::detail::InFlightRemark remarkDone(mlir::Operation *op,
                                                llvm::StringRef pass);
mlir::remark::detail::InFlightRemark remarkMissed(mlir::Operation *op,
                                                  llvm::StringRef pass);

/// Runs `work`, and turns an `Error` of `lib/` into a diagnostic.
mlir::LogicalResult
diagnoseErrors(mlir::ModuleOp module,
               llvm::function_ref<mlir::LogicalResult()> work);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_DIAGNOSTICS_H
