#ifndef DISTOPT_PASSES_TOEXEC_KERNELS_SPLITREDUCTION_H
#define DISTOPT_PASSES_TOEXEC_KERNELS_SPLITREDUCTION_H

#include "KernelSection.h"

namespace distopt::exec {

/// Splits a long reduction that has too few outputs to keep a device busy into
/// sections that reduce many parts to a temporary, and a section that reduces
/// the temporary. The parts depend on the shape alone, so the result is the
/// same in every run. Any other section is returned as it is.
std::vector<KernelSection> splitReduction(KernelSection section,
                                          Lowering &lowering);

} // namespace distopt::exec

#endif // DISTOPT_PASSES_TOEXEC_KERNELS_SPLITREDUCTION_H
