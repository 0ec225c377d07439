#ifndef DISTOPT_PASSES_TOEXEC_KERNELS_LAUNCHQUEUE_H
#define DISTOPT_PASSES_TOEXEC_KERNELS_LAUNCHQUEUE_H

#include "KernelSection.h"

#include <deque>

namespace distopt::exec {

/// Holds a body's sections back until all of it is lowered. Only then is it
/// known which can share a kernel, and which buffers nothing outside one kernel
/// uses.
class LaunchQueue {
public:
  explicit LaunchQueue(Lowering &lowering) : lowering(lowering) {}

  /// The section is to run where the lowering's builder points.
  void push(KernelSection section);
  /// Makes the kernels and their launches.
  void flush();

private:
  /// Kernels that no GEMM, copy, collective or control flow comes between.
  struct Run {
    mlir::Block *block = nullptr;
    /// The op that they follow; null at the start of the block.
    mlir::Operation *previous = nullptr;
    std::vector<KernelSections> kernels;
  };

  Run &currentRun();

  Lowering &lowering;
  std::deque<Run> runs;
};

} // namespace distopt::exec

#endif // DISTOPT_PASSES_TOEXEC_KERNELS_LAUNCHQUEUE_H
