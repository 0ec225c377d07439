#ifndef DISTOPT_PASSES_TARGETS_CUDA_ONLINESUM_H
#define DISTOPT_PASSES_TARGETS_CUDA_ONLINESUM_H

#include "passes/Targets/Kernels/LoopNest.h"

namespace distopt {

/// The sum of an online softmax: a section that sums `exp(x - shift)` over a
/// row, after a section that takes the maximum of `x`. The sum need not wait
/// for the shift. A thread subtracts the greatest `x` that it has seen so far,
/// and rescales its sum whenever that maximum grows, and once more when the
/// shift is known. The two sections then share one pass over memory.
///
/// For example, a thread that has seen x = 1 has the sum exp(1 - 1) = 1. On
/// seeing x = 3 it scales the sum by exp(1 - 3), and adds exp(3 - 3).
struct OnlineSum {
  const LoopNest::Section *section = nullptr;
  const LoopNest::Operand *shift = nullptr;
};

/// Returns the first such sum after `maximum`, which is a section of `nest`.
std::optional<OnlineSum> findOnlineSum(const LoopNest &nest,
                                       const LoopNest::Section &maximum);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_CUDA_ONLINESUM_H
