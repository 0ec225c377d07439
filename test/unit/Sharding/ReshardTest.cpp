#include "distopt/Sharding/Reshard.h"
#include "distopt/Sharding/Exchange.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

namespace distopt {
namespace reshard_test {

using Kind = ReshardTransform::Kind;
using testing::ElementsAre;

constexpr Axis kX{0, 1, 2}, kY{1, 1, 3};

Layout matrix(int64_t size, const Axes &rows, const Axes &columns,
              const Axes &partial = {}) {
  return Layout{{DimLayout({{size, rows}}), DimLayout({{size, columns}})}}
      .withPartial(partial);
}

std::vector<Kind> kindsOf(const Layout &from, const Layout &to) {
  std::vector<Kind> kinds;
  for (const ReshardTransform &transform : planReshard(from, to))
    kinds.push_back(transform.kind);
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

void copy(const TensorShard &message, const TensorShard &from,
          const Values &source, const TensorShard &to, Values &target) {
  for (const StridedCopy &run : message.copies(from, to, sizeof(int32_t)))
    run.run(reinterpret_cast<std::byte *>(target.data()),
            reinterpret_cast<const std::byte *>(source.data()));
}

/// Each element's value is its own position in the global tensor.
Values positionsIn(const TensorShard &shard, const Shape &shape) {
  Values positions{0};
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Values next;
    for (int32_t major : positions)
      for (Interval run : shard.dims[dim])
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
      Factors sharded{
          {factors[0]}, {factors[1]}, {factors[2]}, {factors[3]}, {}};
      for (int axis = 0; axis < 3; ++axis)
        sharded[random() % 5].axes.push_back(mesh.axis(axis));
      return Layout{{DimLayout({sharded[0], sharded[1]}),
                     DimLayout({sharded[2], sharded[3]})}};
    };
    Layout from = draw(), to = draw();
    for (int64_t rank = 0; rank < mesh.numRanks(); ++rank) {
      ExchangePlan plan(mesh, {from, to}, mesh.coordinatesOf(rank));
      Values result(plan.target->numElements(), -1);
      if (plan.kept)
        copy(*plan.kept, *plan.source, positionsIn(*plan.source, from.shape()),
             *plan.target, result);
      int64_t received = 0;
      for (const auto &[peer, message] : plan.receives) {
        ExchangePlan sender(mesh, {from, to}, mesh.coordinatesOf(peer));
        auto sent =
            std::ranges::find(sender.sends, rank, &ExchangePlan::Message::peer);
        ASSERT_NE(sent, sender.sends.end());
        ASSERT_EQ(sent->shard, message);
        copy(message, *sender.source, positionsIn(*sender.source, from.shape()),
             *plan.target, result);
        received += message.numElements();
      }
      ASSERT_EQ(result, positionsIn(*plan.target, from.shape()));
      ASSERT_EQ(received, plan.target->numElements() -
                              (plan.kept ? plan.kept->numElements() : 0));
    }
  }
}

} // namespace reshard_test
} // namespace distopt
