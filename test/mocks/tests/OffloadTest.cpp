// Host memory that a GPU reaches.

#include "Job.h"

#include <array>
#include <cuda_runtime_api.h>

namespace distopt {
namespace {

using testing::HasSubstr;
using testing::IsNan;

std::byte *uploadToHost(Rank &rank, const std::vector<float> &values) {
  std::span bytes = std::as_bytes(std::span(values));
  std::byte *data = rank.keep(rank.device.allocateOnHost(std::ssize(bytes)));
  rank.device.upload(data, bytes.data(), std::ssize(bytes));
  return data;
}

TEST(HostMemory, IsCopiedInEveryDirection) {
  runJob(cudaBundle(1), [](Rank &rank) {
    std::byte *first = uploadToHost(rank, {1, 2, 3, 4});
    std::byte *second = rank.keep(rank.device.allocateOnHost(16)),
              *third = rank.fresh(2);
    std::byte *last = uploadToHost(rank, {0, 0, 0});
    rank.device.copy(second, first, StridedCopy::contiguous(16), 0);
    rank.device.copy(third, second + 4,
                     {.bytes = 4, .rows = 2, .fromStride = 8, .toStride = 4},
                     0);
    rank.device.copy(last + 4, third, StridedCopy::contiguous(8), 0);
    EXPECT_EQ(rank.download(last, 3), (Values{0, 2, 4}));
  });
}

TEST(HostMemory, IsReadAndWrittenByKernels) {
  Bundle bundle = cudaBundle(1, R"(
extern "C" __global__ void __launch_bounds__(32) add(float *__restrict__ p0, const float *__restrict__ p1) {
  p0[threadIdx.x] += p1[threadIdx.x];
})",
                             {{"add", 1, 2}});
  runJob(bundle, [](Rank &rank) {
    std::array buffers{uploadToHost(rank, {1, 2}), rank.upload({10, 20})};
    rank.device.launch(rank.kernels, 0, buffers, {}, 0);
    EXPECT_EQ(rank.download(buffers[0], 2), (Values{11, 22}));
  });
}

TEST(HostMemory, TakesPartInCollectives) {
  runJob(cudaBundle(2), [](Rank &rank) {
    std::byte *from = uploadToHost(rank, {static_cast<float>(rank.index)});
    std::byte *to = rank.fresh(2);
    rank.communicator.collective({.kind = CollectiveKind::AllGather,
                                  .group = rank.communicator.addGroup({1, 0}),
                                  .count = 1,
                                  .from = from,
                                  .to = to},
                                 0);
    EXPECT_EQ(rank.download(to, 2), (Values{1, 0}));
  });
}

TEST(CudaMock, WritesPinnedMemoryOnlyInTheStreamsTurn) {
  runJob(cudaBundle(1), [](Rank &rank) {
    std::byte *pinned = rank.keep(rank.device.allocateOnHost(4));
    rank.device.copy(pinned, rank.upload({1}), StridedCopy::contiguous(4), 0);
    EXPECT_THAT(loadElement(DType::F32, pinned, 0), IsNan());
    rank.device.synchronize();
    EXPECT_EQ(loadElement(DType::F32, pinned, 0), 1);
  });
}

TEST(CudaMock, RefusesACopyPastTheEndOfPinnedMemory) {
  auto overrun = [](Rank &rank) {
    rank.device.copy(rank.keep(rank.device.allocateOnHost(8)), rank.fresh(3),
                     StridedCopy::contiguous(12), 0);
  };
  EXPECT_THAT(failureOf(cudaBundle(1), overrun),
              HasSubstr("target is not inside an allocation"));
}

TEST(NcclMock, RefusesHostMemoryThatIsNotPinned) {
  auto broadcast = [](Rank &rank) {
    std::byte pageable{};
    rank.communicator.broadcast(rank.communicator.addGroup({0}), &pageable, 1,
                                0);
  };
  EXPECT_THAT(failureOf(cudaBundle(1), broadcast),
              HasSubstr("a NCCL buffer is not inside an allocation"));
}

TEST(CublasLtMock, RefusesAMatrixInHostMemory) {
  auto multiply = [](Rank &rank) {
    GemmShape shape{.a = {1, 1}, .b = {1, 1}, .c = {1, 1}};
    rank.device.gemm(rank.prepareGemm(shape, 4),
                     {uploadToHost(rank, {1}), rank.upload({1}), rank.fresh(1)},
                     0);
  };
  EXPECT_THAT(failureOf(cudaBundle(1), multiply),
              HasSubstr("is in host memory"));
}

/// Why the call that gave `status` failed, or nothing.
std::string refusalOf(cudaError_t status) {
  return status == cudaSuccess ? "" : cudaGetErrorString(status);
}

TEST(CudaMock, TellsTheTwoMemoriesApart) {
  void *pinned = nullptr, *onDevice = nullptr;
  EXPECT_THAT(
      refusalOf(cudaHostAlloc(
          &pinned, 4, cudaHostAllocMapped | cudaHostAllocWriteCombined)),
      HasSubstr("mapped and nothing else"));
  ASSERT_EQ(cudaHostAlloc(&pinned, 4, cudaHostAllocMapped), cudaSuccess);
  ASSERT_EQ(cudaMalloc(&onDevice, 4), cudaSuccess);
  auto copyAs = [&](cudaMemcpyKind direction) {
    return refusalOf(cudaMemcpyAsync(pinned, onDevice, 4, direction, nullptr));
  };
  EXPECT_THAT(copyAs(cudaMemcpyDeviceToDevice),
              HasSubstr("target is in host memory"));
  EXPECT_THAT(copyAs(cudaMemcpyHostToHost),
              HasSubstr("source is on the device"));
  EXPECT_THAT(refusalOf(cudaFree(pinned)),
              HasSubstr("cudaFreeHost for pinned"));
  EXPECT_THAT(refusalOf(cudaFreeHost(onDevice)),
              HasSubstr("cudaFree is for device"));
  EXPECT_EQ(cudaFreeHost(pinned), cudaSuccess);
  EXPECT_EQ(cudaFree(onDevice), cudaSuccess);
}

} // namespace
} // namespace distopt
