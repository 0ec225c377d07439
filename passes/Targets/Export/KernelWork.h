#ifndef DISTOPT_PASSES_TARGETS_EXPORT_KERNELWORK_H
#define DISTOPT_PASSES_TARGETS_EXPORT_KERNELWORK_H

#include "distopt/Program/Manifest.h"
#include "passes/Targets/Kernels/LoopNest.h"

namespace distopt {

/// Counts a kernel's operations and memory traffic for the cost model. Each
/// element of an argument is taken to move once, however often it is used.
KernelWork workOf(const LoopNest &nest, SizeTable &sizes);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_EXPORT_KERNELWORK_H
