#ifndef DISTOPT_TEST_MOCKS_PRELUDE_CUDA_FP16_H
#define DISTOPT_TEST_MOCKS_PRELUDE_CUDA_FP16_H

#include "NarrowFloat.h"

// NOLINTBEGIN: the names are NVIDIA's.
using __half =
    DistoptNarrowFloat<&distopt::mocks::KernelServices::widenHalf,
                       &distopt::mocks::KernelServices::narrowToHalf>;

inline float __half2float(__half value) { return value; }
inline __half __float2half(float value) { return value; }
// NOLINTEND

#endif // DISTOPT_TEST_MOCKS_PRELUDE_CUDA_FP16_H
