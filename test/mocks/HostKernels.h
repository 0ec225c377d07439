#ifndef DISTOPT_TEST_MOCKS_HOSTKERNELS_H
#define DISTOPT_TEST_MOCKS_HOSTKERNELS_H

#include "test/mocks/prelude/KernelAbi.h"

#include <map>
#include <string>
#include <vector>

namespace distopt::mocks {

/// A CUDA kernel that was compiled for the host.
struct HostKernel {
  std::string name;
  /// The limit that `__launch_bounds__` gives.
  int maxThreads = 0;
  /// For each parameter, whether it is a pointer or else a `long long`.
  std::vector<bool> isPointer;
  /// For each pointer, the bytes around it that the kernel may touch, from the
  /// first to the one after the last. Empty if the text does not say.
  std::vector<std::pair<int64_t, int64_t>> reaches;
  KernelEntry *entry = nullptr;
  KernelModule *module = nullptr;
};

using HostKernels = std::map<std::string, HostKernel>;

/// Returns the kernels of the CUDA C++ text `source`, by name. Each is declared
/// on one line that starts `extern "C" __global__ void __launch_bounds__(N)
/// NAME(`. The line before may be `// Bytes in reach: p0 [0, 16), p1 [-12, 4)`.
///
/// A text is compiled once, and its kernels live as long as the process. If the
/// process has AddressSanitizer, they check their addresses and alignment.
HostKernels &compileForHost(const std::string &source);

} // namespace distopt::mocks

#endif // DISTOPT_TEST_MOCKS_HOSTKERNELS_H
