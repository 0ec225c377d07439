#include "distopt/Sharding/RankClasses.h"
#include "distopt/Sharding/Rule.h"
#include "distopt/Sharding/TensorShard.h"

#include <gmock/gmock.h>

namespace distopt {
namespace layout_test {

using testing::ElementsAre;

Mesh grid() {
  return {{{"x", 2}, {"y", 2}, {"z", 4}, {"t", 4, AxisKind::Time}}};
}
constexpr Axis kX{0, 1, 2}, kY{1, 1, 2}, kZ{2, 1, 4}, kTime{3, 1, 4};
constexpr Axis kMajorZ{2, 1, 2}, kMinorZ{2, 2, 2};

DimLayout dim(const Factors &factors) { return DimLayout(factors); }

Shape sizesOf(const Factor &factor) {
  Shape sizes;
  for (const Coordinates &at : grid().group({0, 0, 0, 0}, factor.axes))
    sizes.push_back(factor.shardAt(grid(), at).size);
  return sizes;
}

Shape indicesOf(const DimLayout &layout, const Coordinates &at) {
  Shape indices;
  for (Interval run : layout.shardAt(grid(), at))
    for (int64_t index = run.offset; index < run.end(); ++index)
      indices.push_back(index);
  return indices;
}

TEST(Factor, AxesMakeShardsOfTheRoundedUpSize) {
  EXPECT_THAT(sizesOf({5, {kZ}}), ElementsAre(2, 2, 1, 0));
  EXPECT_THAT(sizesOf({6, {kX, kY}}), ElementsAre(2, 1, 2, 1));
}

TEST(Factor, TimeSplitsEvenly) {
  EXPECT_THAT(sizesOf({9, {kTime}}), ElementsAre(3, 2, 2, 2));
  EXPECT_THAT(sizesOf({9, {kX, kTime}}), ElementsAre(2, 1, 1, 1, 1, 1, 1, 1));
}

TEST(DimLayout, AFusedDimIsShardedWithinEachPart) {
  EXPECT_THAT(indicesOf(dim({{3, {}}, {4, {kX}}}), {0, 0, 0, 0}),
              ElementsAre(0, 1, 4, 5, 8, 9));
}

TEST(DimLayout, LayoutsWithTheSameShardsAreEqual) {
  EXPECT_EQ(dim({{8, {kX}}}), dim({{4, {kX}}, {2, {}}}));
  EXPECT_EQ(dim({{8, {kX, kY}}}), dim({{2, {kX}}, {4, {kY}}}));
  EXPECT_EQ(dim({{8, {kZ}}}), dim({{8, {kMajorZ, kMinorZ}}}));
  EXPECT_NE(dim({{5, {kZ}}}), dim({{5, {kMajorZ, kMinorZ}}}));
  EXPECT_NE(dim({{6, {kZ}}, {256, {}}}), dim({{1536, {kZ}}}));
}

TEST(DimLayout, SplitsAnAxisIntoPartsAndJoinsThem) {
  DimLayout heads = dim({{32, {kZ}}});
  std::vector<DimLayout> parts = heads.split({2, 16});
  EXPECT_THAT(parts,
              ElementsAre(dim({{2, {kMajorZ}}}), dim({{16, {kMinorZ}}})));
  EXPECT_EQ(DimLayout::join(parts), heads);
}

TEST(DimLayout, SplittingDropsAShardingThatStraddles) {
  EXPECT_THAT(dim({{6, {kZ}}}).split({2, 3}),
              ElementsAre(DimLayout(2), DimLayout(3)));
}

TEST(DimLayout, DroppingAnAxisLeavesTheOthersInPlace) {
  DimLayout rows = dim({{8, {kX, kY}}}).without({kX});
  EXPECT_THAT(indicesOf(rows, {0, 1, 0, 0}), ElementsAre(2, 3, 6, 7));
  EXPECT_EQ(rows.merge(dim({{8, {kX}}})), dim({{8, {kX, kY}}}));
}

TEST(DimLayout, ShardingsOfOneDigitDoNotMerge) {
  EXPECT_FALSE(dim({{8, {kX}}}).merge(dim({{8, {kY}}})));
  EXPECT_FALSE(dim({{8, {kX}}}).merge(dim({{2, {}}, {4, {kX}}})));
}

TEST(Rule, AReshapeLeavesAShardedMiddleDimWhereItIs) {
  Rule rule = Rule::reshape({4, 4, 4}, {8, 8});
  Layout cube{{DimLayout(4), dim({{4, {kX}}}), DimLayout(4)}};
  Assignment assignment = rule.unsharded();
  rule.tryShard(assignment, rule.operands[0], cube, Rule::Kind::Parallel);
  EXPECT_THAT(indicesOf(rule.resultLayout(0, assignment).dims[0], {0, 0, 0, 0}),
              ElementsAre(0, 2, 4, 6));
}

TEST(Mesh, NumbersRanksWithoutTheTimeAxis) {
  EXPECT_EQ(grid().numRanks(), 16);
  EXPECT_THAT(grid().coordinatesOf(13), ElementsAre(1, 1, 1, 0));
  EXPECT_EQ(grid().rankAt({1, 1, 1, 3}), 13);
  Mesh ring{{{"x", 3}}, {2, 0, 1}};
  EXPECT_EQ(ring.rankAt({0}), 2);
  EXPECT_THAT(ring.coordinatesOf(1), ElementsAre(2));
}

TEST(RankClasses, SplitOnlyWhereSizesChange) {
  Mesh mesh{{{"x", 1000}, {"y", 4}}};
  RankClasses classes(mesh);
  classes.add(
      Layout{{dim({{1501, {mesh.axis(0)}}}), dim({{8, {mesh.axis(1)}}})}});
  EXPECT_THAT(classes.runsOf(0), ElementsAre(Interval{0, 750}, Interval{750, 1},
                                             Interval{751, 249}));
  EXPECT_THAT(classes.runsOf(1), ElementsAre(Interval{0, 4}));
}

} // namespace layout_test
} // namespace distopt
