#include "Job.h"

#include <numeric>

namespace distopt {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::IsNan;

constexpr const char *kSource = R"(
#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <typename T>
__device__ __forceinline__ T blockSum(T value, bool synchronize) {
  __shared__ T partial[4];
  for (int flip = 16; flip > 0; flip /= 2)
    value += __shfl_xor_sync(0xffffffffu, value, flip);
  if (threadIdx.x % 32 == 0)
    partial[threadIdx.x / 32] = value;
  if (synchronize)
    __syncthreads();
  return partial[0] + partial[1] + partial[2] + partial[3];
}

extern "C" __global__ void __launch_bounds__(128) sumRows(float *__restrict__ p0, const float *__restrict__ p1, long long s0) {
  float sum = blockSum(p1[blockIdx.x * blockDim.x + threadIdx.x], s0 != 0);
  if (threadIdx.x == 0)
    p0[blockIdx.x] = sum;
}

extern "C" __global__ void __launch_bounds__(64) sumAll(double *__restrict__ p0, const long long *__restrict__ p1) {
  long long sum = p1[blockIdx.x * blockDim.x + threadIdx.x];
  for (int delta = 16; delta > 0; delta /= 2)
    sum += __shfl_down_sync(0xffffffffu, sum, delta);
  if (threadIdx.x % 32 == 0)
    atomicAdd(p0, (double)sum / gridDim.x);
}

extern "C" __global__ void __launch_bounds__(32) narrow(__nv_bfloat16 *__restrict__ p0, const __half *__restrict__ p1) {
  float sum = __half2float(p1[threadIdx.x]) + rsqrtf(4.0f) + rsqrt(4.0);
  p0[threadIdx.x] = __float2bfloat16(fmaxf(sum, __int_as_float(0xff800000)));
}

extern "C" __global__ void __launch_bounds__(32) reverse(float *__restrict__ p0, const float *__restrict__ p1, long long s0) {
  float4 v = *reinterpret_cast<const float4 *>(p1 + s0);
  *reinterpret_cast<float4 *>(p0) = make_float4(v.w, v.z, v.y, v.x);
}

extern "C" __global__ void __launch_bounds__(32) diverge(int *__restrict__ p0) {
  if (threadIdx.x < 16)
    p0[threadIdx.x] = __shfl_xor_sync(0xffffffffu, (int)threadIdx.x, 1);
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(32) promise(float *__restrict__ p0, long long s0) {
  *(float *)__builtin_assume_aligned(p0 + s0, 8) = 0;
}
)";

enum Kernel : uint8_t { SumRows, SumAll, Narrow, Reverse, Diverge, Promise };

const Bundle &bundle() {
  static const Bundle kBundle = cudaBundle(2, kSource,
                                           {{"sumRows", 3, 128},
                                            {"sumAll", 2, 64},
                                            {"narrow", 1, 2},
                                            {"reverse", 1, 1},
                                            {"diverge", 1, 32},
                                            {"promise", 1, 1}});
  return kBundle;
}

void launch(Rank &rank, Kernel kernel, const std::vector<std::byte *> &buffers,
            const std::vector<int64_t> &scalars = {}) {
  rank.device.launch(rank.kernels, kernel, buffers, scalars, 0);
}

/// 0, 1, 2 and so on.
Values ramp(size_t count) {
  Values values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

Values sumRows(Rank &rank, bool synchronize) {
  std::byte *sums = rank.fresh(3);
  launch(rank, SumRows, {sums, rank.upload(ramp(384))}, {synchronize ? 1 : 0});
  return rank.download(sums, 3);
}

TEST(CudaKernel, ReducesThroughShufflesAndSharedMemory) {
  // A row's sum is 128 times the mean of its first and last elements.
  runJob(bundle(), [](Rank &rank) {
    EXPECT_EQ(sumRows(rank, true),
              (Values{64 * (0 + 127), 64 * (128 + 255), 64 * (256 + 383)}));
  });
}

TEST(CudaKernel, AddsAtomicallyAcrossBlocks) {
  runJob(bundle(), [](Rank &rank) {
    std::byte *mean = rank.upload({0}, DType::F64);
    launch(rank, SumAll, {mean, rank.upload(ramp(128), DType::I64)});
    EXPECT_EQ(rank.download(mean, 1, DType::F64), Values{32 * 127});
  });
}

TEST(CudaKernel, RoundsSixteenBitFloatsToEven) {
  // Between 256 and 512, bf16 has only the even numbers.
  runJob(bundle(), [](Rank &rank) {
    std::byte *result = rank.fresh(2, DType::BF16);
    launch(rank, Narrow, {result, rank.upload({256, 258}, DType::F16)});
    EXPECT_EQ(rank.download(result, 2, DType::BF16), (Values{256, 260}));
  });
}

TEST(CudaKernel, MovesFourFloatsAtOnce) {
  runJob(bundle(), [](Rank &rank) {
    std::byte *result = rank.fresh(4);
    launch(rank, Reverse, {result, rank.upload(ramp(8))}, {4});
    EXPECT_EQ(rank.download(result, 4), (Values{7, 6, 5, 4}));
  });
}

TEST(KernelMock, ExposesAMissingBarrier) {
  runJob(bundle(), [](Rank &rank) {
    // The right sums must not linger in shared memory and hide it.
    sumRows(rank, true);
    Values sums = sumRows(rank, false);
    EXPECT_THAT((Values{sums[0], sums[2]}), Each(IsNan()));
  });
}

TEST(KernelMock, ReportsAMisalignedAccess) {
  auto misalign = [](Rank &rank) {
    launch(rank, Reverse, {rank.fresh(4), rank.fresh(8)}, {1});
  };
  EXPECT_THAT(failureOf(bundle(), misalign),
              HasSubstr("the kernel reverse makes a misaligned access"));
}

TEST(KernelMock, ReportsABrokenPromiseOfAlignment) {
  auto writeAt = [](int64_t element) {
    return
        [=](Rank &rank) { launch(rank, Promise, {rank.fresh(4)}, {element}); };
  };
  runJob(bundle(), writeAt(2));
  EXPECT_THAT(failureOf(bundle(), writeAt(1)),
              HasSubstr("the kernel promise makes a misaligned access"));
}

TEST(KernelMock, ReportsLanesThatMissAShuffle) {
  auto diverge = [](Rank &rank) { launch(rank, Diverge, {rank.fresh(32)}); };
  EXPECT_THAT(failureOf(bundle(), diverge),
              HasSubstr("mask is not the lanes that take part"));
}

TEST(KernelMock, RefusesHostMemory) {
  auto passHostMemory = [](Rank &rank) {
    std::vector<std::byte> host(128);
    launch(rank, Diverge, {host.data()});
  };
  EXPECT_THAT(failureOf(bundle(), passHostMemory),
              HasSubstr("not inside an allocation"));
}

} // namespace
} // namespace distopt
