#ifndef DISTOPT_PASSES_TOEXEC_KERNELS_ASSEMBLY_H
#define DISTOPT_PASSES_TOEXEC_KERNELS_ASSEMBLY_H

#include "KernelSection.h"

namespace distopt::exec {

/// Makes the `linalg` kernel, which takes the sections' bodies, and its launch.
/// The kernel has memory of its own in place of the buffers `locals`.
void assembleKernel(KernelSections &sections,
                    llvm::ArrayRef<mlir::Value> locals, Lowering &lowering);

} // namespace distopt::exec

#endif // DISTOPT_PASSES_TOEXEC_KERNELS_ASSEMBLY_H
