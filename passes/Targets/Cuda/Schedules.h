#ifndef DISTOPT_PASSES_TARGETS_CUDA_SCHEDULES_H
#define DISTOPT_PASSES_TARGETS_CUDA_SCHEDULES_H

#include "KernelWriter.h"

/// A CUDA *schedule* is a way in which threads share a kernel's loops, like one
/// of XLA's emitters. Each writes the kernel's body, and returns the grid that
/// it needs. In all schedules, neighbouring threads access neighbouring memory,
/// so that their accesses coalesce.
namespace distopt {

constexpr int64_t kWarpThreads = 32, kBlockThreads = 256;

struct Grid {
  Size blocks = 1;
  int64_t threads = kBlockThreads;
};

/// Gives a thread to each pack of the parallel loops. The thread runs the
/// sequential loops in order, as a scatter or a scan needs.
Grid writeMap(KernelWriter &out);

/// If a map reads an input transposed, returns the loop along which that input
/// is contiguous.
std::optional<size_t> findTransposedLoop(const LoopNest &nest);
/// Gives a block to each tile of the loop `transposed` and the innermost loop.
/// The block transposes its tile in shared memory.
Grid writeTiles(KernelWriter &out, size_t transposed);

/// Writes reductions whose innermost loop is sequential, and the sections fused
/// with them. Some lanes of a warp, or a whole block, share each row.
Grid writeRows(KernelWriter &out);

/// Writes a reduction whose innermost loop is parallel. A warp spans
/// neighbouring outputs, and the warps of a block share the sequential loops.
Grid writeColumns(KernelWriter &out);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_CUDA_SCHEDULES_H
