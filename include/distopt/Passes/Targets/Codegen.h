#ifndef DISTOPT_PASSES_TARGETS_CODEGEN_H
#define DISTOPT_PASSES_TARGETS_CODEGEN_H

#include "distopt/Exec/KernelTable.h"
#include "distopt/Program/Bundle.h"

/// These functions turn a module of `exec` programs into a bundle. They report
/// failures as diagnostics, but do not catch an `Error` that `lib/` throws,
/// such as for a missing library.
namespace distopt {

/// Returns a bundle of the module's programs, with no machine code yet. The
/// programs' buffers must be planned. A launch refers to its kernel by the
/// number that the kernel gets in `kernels`.
mlir::FailureOr<Bundle> exportPrograms(mlir::ModuleOp module,
                                       exec::KernelTable &kernels);

/// Compiles the kernels for this machine's CPU: into a shared library among the
/// bundle's files if it is `toBeSaved`, and otherwise into this process.
mlir::LogicalResult compileForCpu(mlir::ModuleOp module,
                                  llvm::ArrayRef<mlir::func::FuncOp> kernels,
                                  Bundle &bundle, bool toBeSaved);

/// Adds the kernels to the bundle as CUDA source, and as machine code for
/// `arch`.
mlir::LogicalResult compileForCuda(mlir::ModuleOp module,
                                   llvm::ArrayRef<mlir::func::FuncOp> kernels,
                                   Bundle &bundle, const std::string &arch);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_CODEGEN_H
