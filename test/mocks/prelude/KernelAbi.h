#ifndef DISTOPT_TEST_MOCKS_PRELUDE_KERNELABI_H
#define DISTOPT_TEST_MOCKS_PRELUDE_KERNELABI_H

namespace distopt::mocks {

/// CUDA's `uint3`.
struct Index3 {
  unsigned x = 0, y = 0, z = 0;
};

/// What the mocks give to kernels that were compiled for the host.
struct KernelServices {
  /// The position of the running thread.
  Index3 threadIdx, blockIdx, blockDim, gridDim;

  /// Returns when every live thread of the block has called it.
  void (*barrier)() = nullptr;
  /// Offers `bits` to the lanes of `mask`, and returns what `lane` offers.
  unsigned long long (*shuffle)(unsigned mask, unsigned long long bits,
                                unsigned lane) = nullptr;
  /// Fails the launch. The thread runs on, so that no fiber is left half done.
  void (*fault)(const char *reason) = nullptr;

  float (*widenHalf)(unsigned short bits) = nullptr;
  float (*widenBFloat)(unsigned short bits) = nullptr;
  unsigned short (*narrowToHalf)(float value) = nullptr;
  unsigned short (*narrowToBFloat)(float value) = nullptr;
};

/// A library of kernels exports one of these as `distoptKernelModule`.
struct KernelModule {
  KernelServices services;
  /// The `__shared__` variables of all its kernels.
  char *sharedBegin = nullptr;
  char *sharedEnd = nullptr;
};

/// Runs one thread of a kernel. Each argument is a pointer or a `long long`.
using KernelEntry = void(const long long *arguments);

} // namespace distopt::mocks

#endif // DISTOPT_TEST_MOCKS_PRELUDE_KERNELABI_H
