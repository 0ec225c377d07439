#ifndef DISTOPT_TEST_MOCKS_PRELUDE_CUDA_BF16_H
#define DISTOPT_TEST_MOCKS_PRELUDE_CUDA_BF16_H

#include "NarrowFloat.h"

// NOLINTBEGIN: the names are NVIDIA's.
using __nv_bfloat16 =
    DistoptNarrowFloat<&distopt::mocks::KernelServices::widenBFloat,
                       &distopt::mocks::KernelServices::narrowToBFloat>;

inline float __bfloat162float(__nv_bfloat16 value) { return value; }
inline __nv_bfloat16 __float2bfloat16(float value) { return value; }
// NOLINTEND

#endif // DISTOPT_TEST_MOCKS_PRELUDE_CUDA_BF16_H
