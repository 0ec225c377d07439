#ifndef DISTOPT_PASSES_TARGETS_CUDA_ALIGNMENTS_H
#define DISTOPT_PASSES_TARGETS_CUDA_ALIGNMENTS_H

#include "distopt/Program/Manifest.h"

#include <map>

namespace distopt {

/// Returns, for each view of each kernel that the programs launch, a number of
/// bytes of which the view's address is a multiple in every launch.
std::map<int, Shape> alignmentsOfViews(const Manifest &manifest);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_CUDA_ALIGNMENTS_H
