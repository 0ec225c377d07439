#ifndef DISTOPT_TEST_MOCKS_SANITIZER_H
#define DISTOPT_TEST_MOCKS_SANITIZER_H

#include "HostKernels.h"

namespace distopt::mocks {

/// Returns whether the process has AddressSanitizer's runtime, linked or
/// preloaded.
bool hasSanitizer();

/// To AddressSanitizer an arena is one allocation, in which a kernel could run
/// from one buffer into the next. While this object lives, the allocations of a
/// launch's buffers are poisoned, but for the bytes in the kernel's reach.
class Confinement {
public:
  Confinement(const HostKernel &kernel, const long long *arguments);
  Confinement(const Confinement &) = delete;
  Confinement &operator=(const Confinement &) = delete;
  ~Confinement();

private:
  /// The size of each poisoned allocation, by its start.
  std::map<void *, size_t> allocations;
};

} // namespace distopt::mocks

#endif // DISTOPT_TEST_MOCKS_SANITIZER_H
