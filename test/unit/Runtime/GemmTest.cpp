#include "distopt/Support/Error.h"
#include "lib/Runtime/Backends/Cpu/CpuDevice.h"
#include "lib/Runtime/Device/NarrowFloats.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>

namespace distopt {
namespace gemm_test {

using Values = std::vector<double>;
using Bytes = std::vector<std::byte>;

constexpr std::array<std::pair<DType, DType>, 6> kTypes{
    {{DType::F32, DType::F32},
     {DType::F64, DType::F64},
     {DType::BF16, DType::F32},
     {DType::BF16, DType::BF16},
     {DType::F16, DType::F32},
     {DType::F16, DType::F16}}};

Bytes encode(DType type, const Values &values) {
  Bytes bytes(values.size() * byteWidth(type));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    storeElement(type, bytes.data(), i, values[i]);
  return bytes;
}

Values decode(DType type, const Bytes &bytes) {
  Values values(bytes.size() / byteWidth(type));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = loadElement(type, bytes.data(), i);
  return values;
}

/// A GEMM with all of its operands' memory, gaps included.
struct Problem {
  GemmShape shape;
  Values a, b, c, bias;

  Values run(int64_t cores) const {
    Bytes left = encode(shape.inputType, a), right = encode(shape.inputType, b),
          result = encode(shape.resultType, c),
          row = encode(shape.resultType, bias);
    CpuDevice device(cores);
    device.gemm(*device.prepareGemm(shape, byteWidth(shape.inputType)),
                {left.data(), right.data(), result.data(), row.data()}, 0);
    return decode(shape.resultType, result);
  }

  Values byDefinition() const {
    Values result = c;
    forEachIndex(Shape{shape.batch[0], shape.m, shape.n}, [&](const Shape &at) {
      auto index = [&](const GemmShape::Matrix &matrix, int64_t row,
                       int64_t column) {
        return at[0] * matrix.batchStrides[0] + row * matrix.rowStride +
               column * matrix.columnStride;
      };
      double &element = result[index(shape.c, at[1], at[2])];
      double sum =
          (shape.accumulate ? element : 0) + (shape.hasBias ? bias[at[2]] : 0);
      for (int64_t k = 0; k < shape.k; ++k)
        sum += a[index(shape.a, at[1], k)] * b[index(shape.b, k, at[2])];
      element = shape.activation == Activation::Relu ? std::max(sum, 0.0) : sum;
    });
    return decode(shape.resultType, encode(shape.resultType, result));
  }
};

class RandomProblems {
public:
  int64_t pick(std::initializer_list<int64_t> choices) {
    return choices.begin()[random() % choices.size()];
  }

  Problem make(std::pair<DType, DType> types, int64_t m, int64_t n, int64_t k) {
    Problem problem{{.inputType = types.first,
                     .resultType = types.second,
                     .batch = {pick({1, 1, 3})},
                     .m = m,
                     .n = n,
                     .k = k,
                     .accumulate = pick({0, 1}) != 0,
                     .hasBias = pick({0, 1}) != 0,
                     .activation = pick({0, 0, 1}) != 0 ? Activation::Relu
                                                        : Activation::None}};
    GemmShape &shape = problem.shape;
    problem.a = matrix(shape.a, shape.batch[0], m, k, /*isInput=*/true);
    problem.b = matrix(shape.b, shape.batch[0], k, n, /*isInput=*/true);
    problem.c = matrix(shape.c, shape.batch[0], m, n, /*isInput=*/false);
    problem.bias = numbers(n);
    return problem;
  }

private:
  /// Small whole numbers keep every sum exact in f32, but not in 16 bits.
  Values numbers(int64_t count) {
    Values values(count);
    std::ranges::generate(values, [&] { return pick({-9, -1, 0, 2, 13}); });
    return values;
  }

  Values matrix(GemmShape::Matrix &strides, int64_t batch, int64_t rows,
                int64_t columns, bool isInput) {
    bool transposed = isInput && pick({0, 1}) != 0;
    int64_t leading = (transposed ? rows : columns) + pick({0, 0, 3});
    int64_t size = leading * (transposed ? columns : rows);
    strides = {transposed ? 1 : leading,
               transposed ? leading : 1,
               {isInput ? pick({0, size}) : size}};
    return numbers(size * batch);
  }

  std::mt19937 random{1}; // NOLINT(bugprone-random-generator-seed): repeatable.
};

TEST(CpuGemm, EqualsTheDefinitionForAnyTypesLayoutAndNumberOfCores) {
  RandomProblems random;
  for (size_t trial = 0; trial < 600; ++trial) {
    Problem problem = random.make(
        kTypes[trial % kTypes.size()], random.pick({1, 5, 64, 130}),
        random.pick({1, 7, 48, 200}), random.pick({1, 3, 72, 1100}));
    ASSERT_TRUE(problem.run(random.pick({1, 2, 3})) == problem.byDefinition())
        << "trial " << trial << ": " << problem.shape.m << " x "
        << problem.shape.n << " x " << problem.shape.k;
  }
}

TEST(CpuGemm, EqualsTheDefinitionWhereItPacksItsOperands) {
  RandomProblems random;
  for (int trial = 0; trial < 40; ++trial) {
    Problem problem = random.make({DType::F32, DType::F32}, 130, 512, 129);
    problem.shape.hasBias = false;
    problem.shape.activation = Activation::None;
    ASSERT_TRUE(problem.run(1) == problem.byDefinition()) << "trial " << trial;
  }
}

TEST(Avx2Tile, EqualsTheDefinitionAtTheEdgesOfItsBlocksAndPanels) {
  RandomProblems random;
  for (int trial = 0; trial < 60; ++trial) {
    // One side is longer than a block, and the others are short.
    std::array<int64_t, 3> sides{random.pick({64, 66, 71}),
                                 random.pick({64, 73, 97}),
                                 random.pick({64, 67, 79})};
    sides[trial % 3] = std::array{2049, 585, 1541}[trial % 3];
    Problem problem =
        random.make({DType::F32, DType::F32}, sides[0], sides[1], sides[2]);
    problem.shape.batch = {1};
    problem.shape.hasBias = false;
    problem.shape.activation = Activation::None;
    std::unique_ptr<GemmTile> tile = makeAvx2Tile(problem.shape);
    if (!tile)
      GTEST_SKIP() << "this CPU lacks AVX2";
    Bytes a = encode(DType::F32, problem.a), b = encode(DType::F32, problem.b),
          c = encode(DType::F32, problem.c), scratch(tile->scratchBytes());
    tile->run(0, {a.data(), b.data(), c.data()}, scratch.data());
    ASSERT_TRUE(decode(DType::F32, c) == problem.byDefinition())
        << "trial " << trial;
  }
}

/// Zeroes most of A's lines, or for a sum of outer products sometimes of B's.
Problem withZeroLines(RandomProblems &random, int64_t m, int64_t n, int64_t k) {
  Problem problem = random.make(kTypes[random.pick({0, 0, 0, 5})], m, n, k);
  GemmShape &shape = problem.shape;
  shape.batch = {1};
  shape.hasBias = false;
  shape.activation = Activation::None;
  int64_t keeps = random.pick({0, 1, 1, 1});
  auto clear = [&](Values &values, int64_t lines, int64_t pitch,
                   int64_t length) {
    for (int64_t line = 0; line < lines; ++line)
      if (random.pick({0, keeps}) == 0)
        // Some lines are zero in all but their last element.
        std::fill_n(&values[line * pitch],
                    length - random.pick({0, 0, 0, 0, 0, 0, 0, keeps}), -0.0);
  };
  if (shape.a.columnStride == 1)
    clear(problem.a, m, shape.a.rowStride, k);
  else if (shape.b.columnStride != 1 || random.pick({0, 1}) != 0)
    clear(problem.a, k, shape.a.columnStride, m);
  else
    clear(problem.b, k, shape.b.rowStride, n);
  return problem;
}

TEST(CpuGemm, EqualsTheDefinitionWhereItSkipsZeros) {
  RandomProblems random;
  for (int trial = 0; trial < 72; ++trial) {
    std::array<int64_t, 3> sides{random.pick({150, 161}),
                                 random.pick({144, 155}),
                                 random.pick({149, 160})};
    sides[trial % 3] = random.pick({300, 1600});
    Problem problem = withZeroLines(random, sides[0], sides[1], sides[2]);
    ASSERT_TRUE(problem.run(random.pick({1, 2})) == problem.byDefinition())
        << "trial " << trial;
  }
}

TEST(CpuGemm, MakesNaNOfASkippedZeroTimesInfinity) {
  RandomProblems random;
  auto isSame = [](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b));
  };
  for (int trial = 0; trial < 40; ++trial) {
    Problem problem = withZeroLines(random, 160, 150, 170);
    for (int64_t at : {1000, 9001, 20002}) {
      problem.a[at] = trial % 2 == 0 ? problem.a[at] : -HUGE_VAL;
      problem.b[at] = trial % 4 < 2 ? HUGE_VAL : NAN;
    }
    ASSERT_TRUE(
        std::ranges::equal(problem.run(1), problem.byDefinition(), isSame))
        << "trial " << trial;
  }
}

TEST(CpuGemm, TakesLargeMatricesOf16BitsInTilesOfBoundedScratch) {
  RandomProblems random;
  for (auto types : std::span(kTypes).subspan(2)) {
    Problem problem = random.make(types, 1100, 1050, 2);
    EXPECT_TRUE(problem.run(random.pick({1, 3})) == problem.byDefinition());
  }
  GemmShape::Matrix square{8192, 1};
  GemmShape large{DType::F16, DType::F16, {},     8192,  8192,
                  8192,       square,     square, square};
  EXPECT_LT(CpuGemm(large, {}).scratchBytes(), 40U << 20);
}

/// The activation of each of `inputs`, as a product with 1.
Values activated(std::pair<DType, DType> types, Activation activation,
                 const Values &inputs) {
  int64_t n = std::ssize(inputs);
  GemmShape shape{.inputType = types.first,
                  .resultType = types.second,
                  .n = n,
                  .a = {1, 1},
                  .b = {n, 1},
                  .c = {n, 1},
                  .activation = activation};
  return Problem{shape, {1}, inputs, Values(n)}.run(1);
}

TEST(CpuGemm, ReluMakesZeroOfNaN) {
  for (auto types : kTypes)
    EXPECT_EQ(activated(types, Activation::Relu, {NAN, -HUGE_VAL, HUGE_VAL, 2}),
              (Values{0, 0, HUGE_VAL, 2}));
}

TEST(CpuGemm, GeluIsTheApproximationByTanh) {
  for (auto types : kTypes) {
    Values results = activated(types, Activation::Gelu, {1, -2, 0, 96, NAN});
    // By erf, the first two would be 0.841345 and -0.045500.
    Values expected = {0.8411919906082768, -0.04540230591222494, 0, 96};
    expected = decode(types.second, encode(types.second, expected));
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_NEAR(results[i], expected[i], 1e-6) << toString(types.second);
    EXPECT_TRUE(std::isnan(results.back()));
  }
}

TEST(CpuGemm, RefusesTypesThatDoNotGoTogether) {
  EXPECT_THROW(CpuGemm({DType::I32, DType::I32}, {}), Error);
  EXPECT_THROW(CpuGemm({DType::F32, DType::BF16}, {}), Error);
}

TEST(NarrowFloats, ConvertAsTheScalarFunctionsDo) {
  for (DType type : {DType::F16, DType::BF16}) {
    std::vector<uint16_t> all(1 << 16);
    std::iota(all.begin(), all.end(), 0);
    std::vector<float> wide(all.size());
    widen(type, all.data(), wide);
    auto widenOne = type == DType::F16 ? widenF16 : widenBF16;
    auto narrowOne = type == DType::F16 ? narrowToF16 : narrowToBF16;
    auto isSame = [](float a, float b) {
      return std::isnan(a) ? std::isnan(b)
                           : std::bit_cast<int>(a) == std::bit_cast<int>(b);
    };
    for (uint16_t bits : all)
      ASSERT_TRUE(isSame(wide[bits], widenOne(bits))) << bits;

    // Every tie of either type, and the numbers on both sides of it.
    std::vector<float> samples;
    for (uint32_t high = 0; high < 1 << 20; ++high)
      for (uint32_t low : {0, 1, 0xfff})
        samples.push_back(std::bit_cast<float>(high << 12 | low));
    std::vector<uint16_t> rounded(samples.size());
    narrow(type, samples, rounded.data());
    for (size_t i = 0; i < samples.size(); ++i)
      ASSERT_TRUE(isSame(wide[rounded[i]], wide[narrowOne(samples[i])]))
          << samples[i];
  }
}

} // namespace gemm_test
} // namespace distopt
