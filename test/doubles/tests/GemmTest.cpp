#include "Job.h"

namespace distopt {
namespace {

using testing::HasSubstr;
using Matrix = GemmShape::Matrix;

/// Room for every matrix here, with its gaps.
constexpr int64_t kElements = 400;

/// Small integers, so that every type holds every product exactly.
Values pattern(int64_t seed) {
  Values values(kElements);
  for (int64_t index = 0; index < kElements; ++index)
    values[index] = static_cast<double>((((index * index) + seed) % 11) - 5);
  return values;
}

int64_t indexOf(const Matrix &matrix, const Shape &batch, int64_t row,
                int64_t column) {
  int64_t index = (row * matrix.rowStride) + (column * matrix.columnStride);
  for (size_t dim = 0; dim < batch.size(); ++dim)
    index += batch[dim] * matrix.batchStrides[dim];
  return index;
}

/// Compares all of C's memory with the definition, so the gaps count too.
void expectMatchesDefinition(const GemmShape &shape) {
  Values a = pattern(1), b = pattern(4), c = pattern(7), expected = c;
  forEachIndex(shape.batch, [&](const Shape &batch) {
    for (int64_t row = 0; row < shape.m; ++row)
      for (int64_t column = 0; column < shape.n; ++column) {
        double &sum = expected.at(indexOf(shape.c, batch, row, column));
        sum = shape.accumulate ? sum : 0;
        for (int64_t inner = 0; inner < shape.k; ++inner)
          sum += a.at(indexOf(shape.a, batch, row, inner)) *
                 b.at(indexOf(shape.b, batch, inner, column));
      }
  });
  runJob(cudaBundle(1), [&](Rank &rank) {
    int gemm = rank.device.prepareGemm(shape, kBufferAlignment);
    std::byte *result = rank.upload(c, shape.type);
    rank.device.gemm(gemm, rank.upload(a, shape.type),
                     rank.upload(b, shape.type), result, 0);
    EXPECT_EQ(rank.download(result, kElements, shape.type), expected);
  });
}

/// A dense row-major product of 3 x 5 and 5 x 4.
GemmShape plain() {
  return {DType::F32, {}, 3, 4, 5, {5, 1, {}}, {4, 1, {}}, {4, 1, {}}};
}

GemmShape batched(Shape batch, Shape a, Shape b, Shape c) {
  GemmShape shape = plain();
  shape.batch = std::move(batch);
  shape.a.batchStrides = std::move(a);
  shape.b.batchStrides = std::move(b);
  shape.c.batchStrides = std::move(c);
  return shape;
}

TEST(CudaGemm, TakesEachTranspositionWithGapsBetweenLines) {
  GemmShape shape = plain();
  shape.c = {6, 1, {}};
  for (const Matrix &a : {Matrix{7, 1, {}}, Matrix{1, 4, {}}})
    for (const Matrix &b : {Matrix{9, 1, {}}, Matrix{1, 5, {}}}) {
      shape.a = a;
      shape.b = b;
      expectMatchesDefinition(shape);
    }
}

TEST(CudaGemm, IgnoresTheStrideOfADimOfSizeOne) {
  Matrix ones{1, 1, {}};
  expectMatchesDefinition({DType::F32, {}, 1, 1, 5, ones, ones, ones});
  expectMatchesDefinition({DType::F32, {}, 3, 4, 1, ones, ones, {4, 1, {}}});
  expectMatchesDefinition(
      {DType::F32, {}, 1, 4, 5, {1, 3, {}}, {4, 1, {}}, {0, 1, {}}});
}

TEST(CudaGemm, AccumulatesOrOverwritesInEachType) {
  GemmShape shape = plain();
  for (DType type : {DType::F16, DType::BF16, DType::F32, DType::F64})
    for (bool accumulate : {false, true}) {
      shape.type = type;
      shape.accumulate = accumulate;
      expectMatchesDefinition(shape);
    }
}

TEST(CudaGemm, TakesDenseBatches) {
  expectMatchesDefinition(batched({3}, {15}, {20}, {12}));
  expectMatchesDefinition(
      batched({2, 1, 3}, {45, 7, 15}, {60, 7, 20}, {36, 7, 12}));
}

TEST(CudaGemm, RepeatsAMatrixWhoseStrideIsZero) {
  expectMatchesDefinition(batched({3}, {15}, {0}, {12}));
  expectMatchesDefinition(batched({2, 3}, {0, 15}, {20, 0}, {36, 12}));
}

TEST(CudaGemm, LoopsOverBatchDimsThatDoNotMerge) {
  GemmShape shape =
      batched({2, 3, 2}, {15, 61, 30}, {120, 20, 60}, {13, 26, 101});
  shape.accumulate = true;
  expectMatchesDefinition(shape);
}

TEST(CudaGemm, NeverReadsAResultThatItOverwrites) {
  runJob(cudaBundle(1), [](Rank &rank) {
    int gemm = rank.device.prepareGemm(plain(), kBufferAlignment);
    // Queues that come after a GEMM get their workspaces too.
    rank.device.prepareQueues(2, 0);
    std::byte *ones = rank.upload(Values(20, 1));
    for (Stream stream : {0, 1}) {
      std::byte *result = rank.fresh(12);
      rank.device.gemm(gemm, ones, ones, result, stream);
      EXPECT_EQ(rank.download(result, 12), Values(12, 5));
    }
  });
}

TEST(CudaGemm, RefusesIntegers) {
  GemmShape shape = plain();
  shape.type = DType::I32;
  EXPECT_EQ(failureOf(cudaBundle(1),
                      [&](Rank &rank) { rank.device.prepareGemm(shape, 4); }),
            "cuBLASLt has no GEMM of I32");
}

TEST(CublasLtDouble, HoldsTheCallerToTheAlignmentAndTheAllocation) {
  auto multiplyView = [](int64_t alignment, int64_t elements) {
    return failureOf(cudaBundle(1), [&](Rank &rank) {
      rank.device.gemm(rank.device.prepareGemm(plain(), alignment),
                       rank.fresh(elements) + 4, rank.fresh(20), rank.fresh(12),
                       0);
    });
  };
  EXPECT_EQ(multiplyView(4, 16), "");
  EXPECT_THAT(multiplyView(16, 16), HasSubstr("less aligned than the 16"));
  EXPECT_THAT(multiplyView(4, 15), HasSubstr("not inside an allocation"));
}

} // namespace
} // namespace distopt
