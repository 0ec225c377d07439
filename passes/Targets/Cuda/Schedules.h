#ifndef DISTOPT_PASSES_TARGETS_CUDA_SCHEDULES_H
#define DISTOPT_PASSES_TARGETS_CUDA_SCHEDULES_H

#include "KernelWriter.h"

/// The ways in which threads share a kernel's loops. Each writes the kernel's
/// body, and returns the grid that it needs. In all of them, neighbouring
/// threads touch neighbouring memory, so that their accesses coalesce.
namespace distopt {

constexpr int64_t kWarpThreads = 32, kBlockThreads = 256;

struct Grid {
  int64_t blocks = 1;
  int64_t threads = kBlockThreads;
};

/// A thread for each pack of the parallel loops. It runs the sequential ones in
/// order, as a scatter or a scan needs.
Grid writeMap(KernelWriter &out);

/// If a map reads an input across its memory: the loop along that memory.
std::optional<size_t> findTransposedLoop(const LoopNest &nest);
/// A block for each tile of that loop and the innermost, which it turns around
/// in shared memory.
Grid writeTiles(KernelWriter &out, size_t transposed);

/// For reductions whose innermost loop is sequential, and the sections fused
/// with them. Some lanes of a warp, or a whole block, share each row.
Grid writeRows(KernelWriter &out);

/// For a reduction whose innermost loop is parallel. A warp spans neighbouring
/// outputs, and the warps of a block share the sequential loops.
Grid writeColumns(KernelWriter &out);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_CUDA_SCHEDULES_H
