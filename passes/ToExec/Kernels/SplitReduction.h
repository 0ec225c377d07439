#ifndef DISTOPT_PASSES_TOEXEC_KERNELS_SPLITREDUCTION_H
#define DISTOPT_PASSES_TOEXEC_KERNELS_SPLITREDUCTION_H

#include "KernelSection.h"

namespace distopt::exec {

/// A long reduction with too few outputs to keep a device busy becomes one that
/// reduces many parts into a temporary, and one that reduces those. The parts
/// depend on the shape alone, so the result is the same in every run. Any other
/// section comes back as it is.
std::vector<KernelSection> splitReduction(KernelSection section,
                                          Lowering &lowering);

} // namespace distopt::exec

#endif // DISTOPT_PASSES_TOEXEC_KERNELS_SPLITREDUCTION_H
