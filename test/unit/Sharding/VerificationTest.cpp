#include "distopt/Sharding/Verification.h"

#include <gtest/gtest.h>

#include <array>
#include <random>
#include <utility>

namespace distopt {
namespace verification_test {

using Kind = ReshardTransform::Kind;

constexpr Axis kX{0, 1, 2}, kY{1, 1, 3};

Mesh mesh() { return {{{"x", 2}, {"y", 3}}}; }

Layout matrix(const Axes &rows, const Axes &columns, const Axes &partial = {}) {
  return Layout{{DimLayout({{6, rows}}), DimLayout({{6, columns}})}}
      .withPartial(partial);
}

bool isSound(const Rule &rule, const std::vector<Layout> &operands,
             const Layout &result) {
  return !whyInvalid(mesh(), rule, operands, {result});
}

TEST(Verification, AMatmulIsPartialJustWhereItsSumIsSharded) {
  Rule rule = Rule::einsum({{{0, 1}, {6, 6}}, {{1, 2}, {6, 6}}},
                           {{0, 2}, {6, 6}}, Rule::Linearity::Separately);
  std::vector<Layout> row{matrix({kX}, {kY}), matrix({kY}, {})};
  EXPECT_TRUE(isSound(rule, row, matrix({kX}, {}, {kY})));
  EXPECT_FALSE(isSound(rule, row, matrix({kX}, {})));
  EXPECT_FALSE(isSound(rule, row, matrix({}, {kX}, {kY})));
  EXPECT_FALSE(
      isSound(rule, row, matrix({kX}, {}).withPartial({kY}, Reduction::Max)));
  EXPECT_FALSE(isSound(rule, {row[0], matrix({}, {})}, matrix({kX}, {}, {kY})));
}

TEST(Verification, PartialValuesPassOnlyThroughLinearOps) {
  auto passes = [](Rule::Linearity linearity, const Axes &left,
                   const Axes &right, const Axes &result) {
    return isSound(Rule::elementwise({6, 6}, 2, linearity),
                   {matrix({}, {}, left), matrix({}, {}, right)},
                   matrix({}, {}, result));
  };
  using enum Rule::Linearity;
  EXPECT_TRUE(passes(Together, {kX}, {kX}, {kX}));
  EXPECT_FALSE(passes(Together, {kX}, {}, {kX}));
  EXPECT_TRUE(passes(Separately, {kX}, {kY}, {kX, kY}));
  EXPECT_FALSE(passes(Separately, {kX}, {kX}, {kX}));
  EXPECT_TRUE(passes(FirstOnly, {kX}, {}, {kX}));
  EXPECT_FALSE(passes(FirstOnly, {}, {kX}, {kX}));
  EXPECT_FALSE(passes(None, {kX}, {kX}, {kX}));
}

TEST(Verification, ACollectivesAxesAreInTheOrderOfItsPieces) {
  Layout sharded = matrix({kX, kY}, {}), replicated = matrix({}, {});
  EXPECT_FALSE(
      whyInvalid(mesh(), sharded, {Kind::AllGather, {kX, kY}, replicated}));
  EXPECT_TRUE(
      whyInvalid(mesh(), sharded, {Kind::AllGather, {kY, kX}, replicated}));
  EXPECT_TRUE(whyInvalid(mesh(), sharded, {Kind::AllGather, {kX}, replicated}));
  EXPECT_TRUE(whyInvalid(mesh(), sharded, {Kind::LocalSlice, {}, replicated}));
  EXPECT_TRUE(whyInvalid(mesh(), sharded,
                         {Kind::AllToAll, {kX, kY}, matrix({}, {kY, kX})}));
}

TEST(Verification, AcceptsEveryPlannedTransformAndNoPlanThatLacksOne) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): repeatable.
  auto draw = [&] {
    std::array<Axes, 4> uses;
    for (Axis axis : random() % 2 ? Axes{kX, kY} : Axes{kY, kX})
      uses[random() % 4].push_back(axis);
    return matrix(uses[0], uses[1], uses[2]);
  };
  for (int trial = 0; trial < 500; ++trial) {
    Layout from = draw();
    std::optional<Layout> earlier;
    for (const ReshardTransform &transform : planReshard(from, draw())) {
      EXPECT_EQ(whyInvalid(mesh(), from, transform), std::nullopt);
      if (earlier && transform.kind != Kind::Exchange)
        EXPECT_TRUE(whyInvalid(mesh(), *earlier, transform));
      earlier = std::exchange(from, transform.result);
    }
  }
}

} // namespace verification_test
} // namespace distopt
