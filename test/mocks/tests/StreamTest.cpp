#include "Job.h"

namespace distopt {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::IsNan;

TEST(CudaDevice, CopiesStridedRows) {
  runJob(cudaBundle(1), [](Rank &rank) {
    std::byte *from = rank.upload({1, 2, 3, 4, 5, 6, 7, 8, 9}, DType::I8);
    std::byte *to = rank.upload(Values(10, 0), DType::I8);
    rank.device.copy(to, from,
                     {.fromOffset = 1,
                      .toOffset = 3,
                      .bytes = 2,
                      .rows = 2,
                      .fromStride = 3,
                      .toStride = 4},
                     0);
    rank.device.copy(to, from + 7, StridedCopy::contiguous(2), 0);
    EXPECT_EQ(rank.download(to, 10, DType::I8),
              (Values{8, 9, 0, 2, 3, 0, 0, 5, 6, 0}));
  });
}

/// Passes values through a buffer that one stream writes and another reads.
Values relay(Stream writer, Stream reader, bool hasEvent) {
  Values result;
  runJob(cudaBundle(1), [&](Rank &rank) {
    rank.device.prepareQueues(2, 1);
    std::byte *first = rank.upload({1, 2});
    std::byte *middle = rank.fresh(2), *last = rank.fresh(2);
    rank.device.copy(middle, first, StridedCopy::contiguous(8), writer);
    if (hasEvent) {
      rank.device.record(0, writer);
      rank.device.wait(0, reader);
    }
    rank.device.copy(last, middle, StridedCopy::contiguous(8), reader);
    result = rank.download(last, 2);
  });
  return result;
}

TEST(CudaDevice, OrdersStreamsByEvents) {
  EXPECT_EQ(relay(0, 1, true), (Values{1, 2}));
  EXPECT_EQ(relay(1, 0, true), (Values{1, 2}));
}

TEST(CudaMock, ExposesAMissingEvent) {
  EXPECT_THAT(relay(0, 1, false), Each(IsNan()));
  EXPECT_THAT(relay(1, 0, false), Each(IsNan()));
}

TEST(CudaMock, PoisonsFreshMemory) {
  runJob(cudaBundle(1), [](Rank &rank) {
    for (DType type : {DType::F16, DType::BF16, DType::F32, DType::F64})
      EXPECT_THAT(rank.download(rank.fresh(3, type), 3, type), Each(IsNan()));
  });
}

TEST(CudaMock, RefusesACopyPastTheEnd) {
  auto overrun = [](Rank &rank) {
    rank.device.copy(rank.fresh(2), rank.fresh(3), StridedCopy::contiguous(12),
                     0);
  };
  EXPECT_THAT(failureOf(cudaBundle(1), overrun),
              HasSubstr("target is not inside an allocation of GPU 0"));
}

} // namespace
} // namespace distopt
