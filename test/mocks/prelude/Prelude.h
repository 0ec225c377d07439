#ifndef DISTOPT_TEST_MOCKS_PRELUDE_PRELUDE_H
#define DISTOPT_TEST_MOCKS_PRELUDE_PRELUDE_H

// With this in front of it, CUDA C++ compiles as host C++. It includes little,
// because it is compiled each time a test loads kernels.

#include "KernelAbi.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// The names here are NVIDIA's and the linker's, and are all for one file.
// NOLINTBEGIN

#define __global__ __attribute__((noinline))
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// One block runs at a time, so a static variable is the block's own. These are
// all that the library has in `.bss`, so that is what the mocks poison. A
// section of their own would miss those in templates, where GCC ignores it.
#define __shared__ static __attribute__((used))
// The host's compiler would keep values across a barrier, since it cannot see
// the other threads that use the same pointer.
#define __restrict__

#define DISTOPT_EXPORT __attribute__((visibility("default")))

extern "C" {
extern char __bss_start[] __attribute__((visibility("hidden")));
extern char _end[] __attribute__((visibility("hidden")));
DISTOPT_EXPORT distopt::mocks::KernelModule distoptKernelModule = {
    {}, __bss_start, _end};
}

static distopt::mocks::KernelServices &distoptServices =
    distoptKernelModule.services;
static const distopt::mocks::Index3 &threadIdx = distoptServices.threadIdx,
                                    &blockIdx = distoptServices.blockIdx,
                                    &blockDim = distoptServices.blockDim,
                                    &gridDim = distoptServices.gridDim;
constexpr int warpSize = 32;

template <typename To, typename From>
To distoptBitCast(From from) {
  To to{};
  __builtin_memcpy(static_cast<void *>(&to), &from,
                   sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}

inline void distoptRequireAligned(const void *data, unsigned long alignment) {
  auto address = reinterpret_cast<unsigned long>(data);
  // The compiler would otherwise trust the pointer's type, and drop the check.
  asm("" : "+r"(address));
  if (address % alignment != 0)
    distoptServices.fault("makes a misaligned access");
}

/// A GPU faults where such a promise is broken.
#define __builtin_assume_aligned(data, alignment)                              \
  (distoptRequireAligned(data, alignment), data)

/// Turns into whichever type a kernel's parameter has.
struct DistoptArgument {
  long long bits;

  operator long long() const { return bits; }
  template <typename T>
  operator T *() const {
    distoptRequireAligned(reinterpret_cast<void *>(bits), alignof(T));
    return reinterpret_cast<T *>(bits);
  }
};

/// A GPU moves all four floats in one access, which must be aligned.
struct alignas(16) float4 {
  float x, y, z, w;

  float4() = default;
  float4(float x, float y, float z, float w) : x(x), y(y), z(z), w(w) {}
  float4(const float4 &from) { *this = from; }
  float4 &operator=(const float4 &from) {
    void *target = this;
    const void *source = &from;
    asm("" : "+r"(target), "+r"(source));
    distoptRequireAligned(target, 16);
    distoptRequireAligned(source, 16);
    __builtin_memmove(target, source, 16);
    return *this;
  }
};

inline float4 make_float4(float x, float y, float z, float w) {
  return {x, y, z, w};
}

inline void __syncthreads() { distoptServices.barrier(); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize) {
  unsigned first = threadIdx.x % warpSize / width * width;
  return distoptBitCast<T>(
      distoptServices.shuffle(mask, distoptBitCast<unsigned long long>(value),
                              first + (lane & (width - 1))));
}

template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta,
                   int width = warpSize) {
  int own = threadIdx.x % width, source = own + delta;
  return __shfl_sync(mask, value, source < width ? source : own, width);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize) {
  // A lane may read from an earlier part of the warp, but not a later one.
  int own = threadIdx.x % warpSize, source = own ^ flip;
  return __shfl_sync(mask, value, source / width > own / width ? own : source);
}

/// Threads switch only where they block, so a plain update is atomic.
template <typename T, typename Value>
T atomicAdd(T *target, Value value) {
  T old = *target;
  *target = old + static_cast<T>(value);
  return old;
}

template <typename T>
T __ldg(const T *data) {
  return *data;
}

inline float __int_as_float(int bits) { return distoptBitCast<float>(bits); }
inline int __float_as_int(float value) { return distoptBitCast<int>(value); }
inline float __uint_as_float(unsigned bits) {
  return distoptBitCast<float>(bits);
}
inline unsigned __float_as_uint(float value) {
  return distoptBitCast<unsigned>(value);
}
inline double __longlong_as_double(long long bits) {
  return distoptBitCast<double>(bits);
}
inline long long __double_as_longlong(double value) {
  return distoptBitCast<long long>(value);
}
inline unsigned __umulhi(unsigned left, unsigned right) {
  return static_cast<unsigned long long>(left) * right >> 32;
}

inline long long __mul64hi(long long left, long long right) {
  return static_cast<__int128>(left) * right >> 64;
}
inline unsigned long long __umul64hi(unsigned long long left,
                                     unsigned long long right) {
  return static_cast<unsigned __int128>(left) * right >> 64;
}
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __popcll(unsigned long long bits) {
  return __builtin_popcountll(bits);
}

// As on a GPU, these discard a NaN.
template <typename Left, typename Right>
auto min(Left left, Right right) {
  return left < right || right != right ? left : right;
}
template <typename Left, typename Right>
auto max(Left left, Right right) {
  return left > right || right != right ? left : right;
}

// Macros, because newer C libraries declare these names too.
#define rsqrtf(value) (1.0f / sqrtf(value))
#define rsqrt(value) (1 / sqrt(value))

// NOLINTEND

#endif // DISTOPT_TEST_MOCKS_PRELUDE_PRELUDE_H
