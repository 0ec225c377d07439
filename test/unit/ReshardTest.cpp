#include "distopt/Sharding/Reshard.h"
#include "distopt/Sharding/Exchange.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

namespace distopt {
namespace reshard_test {

using Kind = ReshardStep::Kind;
using testing::ElementsAre;

constexpr Axis kX{0, 1, 2}, kY{1, 1, 3};

Layout matrix(int64_t size, const Axes &rows, const Axes &columns,
              const Axes &partial = {}) {
  return Layout{{DimLayout({{size, rows}}), DimLayout({{size, columns}})}}
      .withPartial(partial);
}

std::vector<Kind> kindsOf(const Layout &from, const Layout &to) {
  std::vector<Kind> kinds;
  for (const ReshardStep &step : planReshard(from, to))
    kinds.push_back(step.kind);
  return kinds;
}

TEST(PlanReshard, UsesACollectiveWhereThatIsExact) {
  EXPECT_THAT(kindsOf(matrix(6, {}, {}), matrix(6, {kX}, {})),
              ElementsAre(Kind::LocalSlice));
  EXPECT_THAT(kindsOf(matrix(6, {kX, kY}, {}), matrix(6, {}, {})),
              ElementsAre(Kind::AllGather));
  EXPECT_THAT(kindsOf(matrix(6, {kX}, {}), matrix(6, {}, {kX})),
              ElementsAre(Kind::AllToAll));
  EXPECT_THAT(kindsOf(matrix(6, {}, {}, {kX}), matrix(6, {}, {})),
              ElementsAre(Kind::AllReduce));
  EXPECT_THAT(kindsOf(matrix(6, {}, {}), matrix(6, {}, {}, {kX})),
              ElementsAre(Kind::MakePartial));
}

TEST(PlanReshard, ShrinksBeforeItCommunicates) {
  EXPECT_THAT(kindsOf(matrix(6, {kX}, {}), matrix(6, {}, {kY})),
              ElementsAre(Kind::LocalSlice, Kind::AllGather));
  EXPECT_THAT(kindsOf(matrix(6, {}, {}, {kX, kY}), matrix(6, {kX}, {})),
              ElementsAre(Kind::ReduceScatter, Kind::AllReduce));
}

TEST(PlanReshard, ExchangesOtherwise) {
  EXPECT_THAT(kindsOf(matrix(5, {kX}, {}), matrix(5, {}, {})),
              ElementsAre(Kind::Exchange));
  EXPECT_THAT(kindsOf(matrix(5, {}, {}, {kX}), matrix(5, {kX}, {})),
              ElementsAre(Kind::Exchange));
  EXPECT_THAT(kindsOf(matrix(6, {kX, kY}, {}), matrix(6, {kY, kX}, {})),
              ElementsAre(Kind::Exchange));
}

using Values = std::vector<int32_t>;

void copy(const TensorShard &piece, const TensorShard &from,
          const Values &source, const TensorShard &to, Values &target) {
  for (const StridedCopy &run : piece.copies(from, to, sizeof(int32_t)))
    run.run(reinterpret_cast<std::byte *>(target.data()),
            reinterpret_cast<const std::byte *>(source.data()));
}

/// Each element is its own position in the whole tensor.
Values positionsIn(const TensorShard &block, const Shape &shape) {
  Values positions{0};
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Values next;
    for (int32_t major : positions)
      for (Interval run : block.dims[dim])
        for (int64_t index = run.offset; index < run.end(); ++index)
          next.push_back(major * shape[dim] + index);
    positions = next;
  }
  return positions;
}

TEST(ExchangePlan, DeliversEachMissingElementOnce) {
  Mesh mesh{{{"x", 2}, {"y", 3}, {"z", 2}}};
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): repeatable.
  for (int trial = 0; trial < 300; ++trial) {
    Shape factors(4);
    std::ranges::generate(factors, [&] { return 1 + random() % 6; });
    auto draw = [&] {
      Factors cut{{factors[0]}, {factors[1]}, {factors[2]}, {factors[3]}, {}};
      for (int axis = 0; axis < 3; ++axis)
        cut[random() % 5].axes.push_back(mesh.axis(axis));
      return Layout{{DimLayout({cut[0], cut[1]}), DimLayout({cut[2], cut[3]})}};
    };
    Layout from = draw(), to = draw();
    for (int64_t rank = 0; rank < mesh.numRanks(); ++rank) {
      ExchangePlan plan(mesh, {from, to}, mesh.coordinatesOf(rank));
      Values result(plan.target->numElements(), -1);
      if (plan.kept)
        copy(*plan.kept, *plan.source, positionsIn(*plan.source, from.shape()),
             *plan.target, result);
      int64_t received = 0;
      for (const auto &[peer, piece] : plan.receives) {
        ExchangePlan sender(mesh, {from, to}, mesh.coordinatesOf(peer));
        auto sent =
            std::ranges::find(sender.sends, rank, &ExchangePlan::Piece::peer);
        ASSERT_NE(sent, sender.sends.end());
        ASSERT_EQ(sent->block, piece);
        copy(piece, *sender.source, positionsIn(*sender.source, from.shape()),
             *plan.target, result);
        received += piece.numElements();
      }
      ASSERT_EQ(result, positionsIn(*plan.target, from.shape()));
      ASSERT_EQ(received, plan.target->numElements() -
                              (plan.kept ? plan.kept->numElements() : 0));
    }
  }
}

} // namespace reshard_test
} // namespace distopt
