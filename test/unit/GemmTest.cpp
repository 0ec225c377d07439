#include "../../lib/Runtime/Cpu/CpuDevice.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace distopt {
namespace {

TEST(CpuGemm, EqualsTheDefinitionForAnyLayoutAndNumberOfCores) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): repeatable.
  auto pick = [&](std::initializer_list<int64_t> choices) {
    return choices.begin()[random() % choices.size()];
  };
  for (int trial = 0; trial < 200; ++trial) {
    GemmShape shape{.batch = {pick({1, 1, 3})},
                    .m = pick({1, 5, 64, 130}),
                    .n = pick({1, 7, 48, 200}),
                    .k = pick({1, 3, 72, 1100}),
                    .accumulate = pick({0, 1}) != 0};
    // Small whole numbers keep every sum exact.
    auto make = [&](GemmShape::Matrix &matrix, int64_t rows, int64_t columns,
                    bool isInput) {
      bool transposed = isInput && pick({0, 1}) != 0;
      int64_t leading = (transposed ? rows : columns) + pick({0, 0, 3});
      int64_t size = leading * (transposed ? columns : rows);
      matrix = {transposed ? 1 : leading,
                transposed ? leading : 1,
                {isInput ? pick({0, size}) : size}};
      std::vector<float> values(size * shape.batch[0]);
      std::ranges::generate(values, [&] { return pick({-2, -1, 0, 1, 3}); });
      return values;
    };
    std::vector<float> a = make(shape.a, shape.m, shape.k, true),
                       b = make(shape.b, shape.k, shape.n, true),
                       c = make(shape.c, shape.m, shape.n, false), expected = c;
    forEachIndex(Shape{shape.batch[0], shape.m, shape.n}, [&](const Shape &at) {
      auto element = [&](auto &values, const GemmShape::Matrix &matrix,
                         int64_t row, int64_t column) -> float & {
        return values[at[0] * matrix.batchStrides[0] + row * matrix.rowStride +
                      column * matrix.columnStride];
      };
      float &sum = element(expected, shape.c, at[1], at[2]);
      sum = shape.accumulate ? sum : 0;
      for (int64_t k = 0; k < shape.k; ++k)
        sum += element(a, shape.a, at[1], k) * element(b, shape.b, k, at[2]);
    });

    CpuDevice device({}, {}, pick({1, 2, 3}));
    auto bytes = [](std::vector<float> &values) {
      return reinterpret_cast<std::byte *>(values.data());
    };
    device.gemm(device.prepareGemm(shape, sizeof(float)), bytes(a), bytes(b),
                bytes(c), 0);
    ASSERT_TRUE(c == expected) << "trial " << trial << ": " << shape.m << " x "
                               << shape.n << " x " << shape.k;
  }
}

} // namespace
} // namespace distopt
