#ifndef DISTOPT_PASSES_TARGETS_CODEGEN_H
#define DISTOPT_PASSES_TARGETS_CODEGEN_H

#include "distopt/Exec/KernelTable.h"
#include "distopt/Program/Bundle.h"

/// From `exec` to a bundle. These functions fail by diagnostics, and let
/// an `Error` of `lib/`, such as a missing library, pass.
namespace distopt {

/// A bundle of the module's programs, whose buffers are planned, with no code
/// yet. Its launches go by the numbers that the kernels get in `kernels`.
mlir::FailureOr<Bundle> exportPrograms(mlir::ModuleOp module,
                                       exec::KernelTable &kernels);

/// Compiles the kernels for this machine's CPU: into a shared library among the
/// bundle's files if it is `toBeSaved`, and otherwise into this process.
mlir::LogicalResult compileForCpu(mlir::ModuleOp module,
                                  llvm::ArrayRef<mlir::func::FuncOp> kernels,
                                  Bundle &bundle, bool toBeSaved);

/// Adds the kernels as CUDA source, and as machine code for `arch`.
mlir::LogicalResult compileForCuda(mlir::ModuleOp module,
                                   llvm::ArrayRef<mlir::func::FuncOp> kernels,
                                   Bundle &bundle, const std::string &arch);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_CODEGEN_H
