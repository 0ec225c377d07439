#ifndef DISTOPT_PASSES_TOEXEC_KERNELS_LAUNCHQUEUE_H
#define DISTOPT_PASSES_TOEXEC_KERNELS_LAUNCHQUEUE_H

#include "KernelSection.h"

#include <deque>

namespace distopt::exec {

/// Holds a body's sections back until the whole body is lowered. Only then is
/// it known which sections can share a kernel, and which buffers are used by
/// one kernel alone.
class LaunchQueue {
public:
  explicit LaunchQueue(Lowering &lowering) : lowering(lowering) {}

  /// Queues a section to run where the lowering's builder points.
  void push(KernelSection section);
  /// Emits the queued kernels and their launches.
  void flush();

private:
  /// Consecutive kernels, with no GEMM, copy, collective or control flow
  /// between them.
  struct Run {
    mlir::Block *block = nullptr;
    /// The op that the kernels follow, or null at the start of the block.
    mlir::Operation *previous = nullptr;
    std::vector<KernelSections> kernels;
  };

  Run &currentRun();

  Lowering &lowering;
  std::deque<Run> runs;
};

} // namespace distopt::exec

#endif // DISTOPT_PASSES_TOEXEC_KERNELS_LAUNCHQUEUE_H
