#ifndef DISTOPT_PASSES_TOEXEC_KERNELS_EMITKERNEL_H
#define DISTOPT_PASSES_TOEXEC_KERNELS_EMITKERNEL_H

#include "KernelSection.h"

namespace distopt::exec {

/// Emits the `linalg` kernel and its launch, and moves the sections' bodies
/// into the kernel. The buffers in `locals` become `memref.alloca`s of the
/// kernel.
void emitKernel(KernelSections &sections, llvm::ArrayRef<mlir::Value> locals,
                Lowering &lowering);

} // namespace distopt::exec

#endif // DISTOPT_PASSES_TOEXEC_KERNELS_EMITKERNEL_H
