#ifndef DISTOPT_TEST_MOCKS_GRID_H
#define DISTOPT_TEST_MOCKS_GRID_H

#include "HostKernels.h"

namespace distopt::mocks {

/// Runs a one-dimensional grid, one block after another, and throws if the
/// kernel faults. Only one grid runs at a time.
///
/// A warp runs until all its threads have ended or reached a barrier, and only
/// then does the next one start, so a missing barrier reads poison. Odd blocks
/// take their warps in reverse, which exposes the dependences of the other
/// direction.
void runGrid(const HostKernel &kernel, unsigned blocks, unsigned threads,
             const long long *arguments);

} // namespace distopt::mocks

#endif // DISTOPT_TEST_MOCKS_GRID_H
