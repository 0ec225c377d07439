#ifndef DISTOPT_PASSES_TARGETS_CUDA_ONLINESUM_H
#define DISTOPT_PASSES_TARGETS_CUDA_ONLINESUM_H

#include "passes/Targets/Kernels/LoopNest.h"

namespace distopt {

/// A section that sums `exp(x - shift)` over a row, after one that takes the
/// maximum of `x`. It need not wait for the shift: a thread can subtract the
/// greatest `x` that it has seen so far, and scale its sum whenever that grows,
/// and once more when the shift is known. Both then go over memory together.
struct OnlineSum {
  const LoopNest::Section *section = nullptr;
  const LoopNest::Operand *shift = nullptr;
};

/// The first such sum that follows `maximum`, which is one of the sections.
std::optional<OnlineSum> findOnlineSum(const LoopNest &nest,
                                       const LoopNest::Section &maximum);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_CUDA_ONLINESUM_H
