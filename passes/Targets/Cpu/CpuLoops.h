#ifndef DISTOPT_PASSES_TARGETS_CPU_CPULOOPS_H
#define DISTOPT_PASSES_TARGETS_CPU_CPULOOPS_H

#include "distopt/Program/Manifest.h"
#include "passes/Targets/Kernels/LoopNest.h"

namespace distopt {

/// Adds a function of the type `CpuKernel` to `module`, as `scf` loops around
/// loads and stores that LLVM can vectorise. The kernel's work items are the
/// iterations of the outermost parallel loop, and it takes its formulas as
/// further scalars.
KernelInfo buildCpuLoops(const LoopNest &nest, mlir::ModuleOp module,
                         SizeTable &sizes);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_CPU_CPULOOPS_H
