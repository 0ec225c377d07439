#include "distopt/Plan/Topology.h"
#include "test/unit/Fails.h"
#include "test/unit/SpiedSession.h"

#include <set>

namespace distopt {
namespace topology_test {

using Group = Topology::Group;
using Groups = std::vector<Group>;

Topology topologyOf(std::string_view plan) {
  return Topology(Plan::parseRanks(plan, "plan.json"));
}

// The example of Megatron-LM's `initialize_model_parallel`.
TEST(Topology, HasMegatronsGroups) {
  Topology topology = topologyOf(
      R"({"mesh": {"dp": 2, "pp": 4, "mp": 2}, "order": ["pp", "dp", "mp"]})");
  EXPECT_EQ(topology.groups({"dp"}), (Groups{{0, 2},
                                             {1, 3},
                                             {4, 6},
                                             {5, 7},
                                             {8, 10},
                                             {9, 11},
                                             {12, 14},
                                             {13, 15}}));
  EXPECT_EQ(topology.groups({"mp"}), (Groups{{0, 1},
                                             {2, 3},
                                             {4, 5},
                                             {6, 7},
                                             {8, 9},
                                             {10, 11},
                                             {12, 13},
                                             {14, 15}}));
  EXPECT_EQ(
      topology.groups({"pp"}),
      (Groups{{0, 4, 8, 12}, {1, 5, 9, 13}, {2, 6, 10, 14}, {3, 7, 11, 15}}));
  EXPECT_EQ(topology.groups({"pp", "mp"}),
            (Groups{{0, 1, 4, 5, 8, 9, 12, 13}, {2, 3, 6, 7, 10, 11, 14, 15}}));
}

// The example of PaddlePaddle's test of `CommunicateTopology`.
TEST(Topology, HasPaddlesGroups) {
  Topology topology = topologyOf(
      R"({"mesh": {"dp": 2, "pp": 2, "mp": 2}, "order": ["dp", "mp", "pp"]})");
  EXPECT_EQ(topology.groups({"dp"}), (Groups{{0, 4}, {1, 5}, {2, 6}, {3, 7}}));
  EXPECT_EQ(topology.groups({"mp"}), (Groups{{0, 2}, {1, 3}, {4, 6}, {5, 7}}));
  EXPECT_EQ(topology.groups({"pp"}), (Groups{{0, 1}, {2, 3}, {4, 5}, {6, 7}}));
}

TEST(Topology, LocatesARank) {
  Topology topology = topologyOf(R"({"mesh": {"dp": 2, "pp": 3, "mp": 4}})");
  EXPECT_EQ(topology.worldSize(), 24);
  EXPECT_EQ(topology.coordinatesOf(21), (Coordinates{1, 2, 0, 0, 0, 1}));
  EXPECT_EQ(topology.rankAt({"mp", "pp", "dp"}, Shape{1, 2, 1}), 21);
  EXPECT_EQ(topology.rankAt({"pp"}, Shape{2}), 8);
  EXPECT_EQ(topology.groupOf(21, {"sep"}), Group{21});
  EXPECT_EQ(topology.groupOf(21, {"dp", "pp"}), (Group{1, 5, 9, 13, 17, 21}));
  EXPECT_EQ(topology.groupOf(21, {"pp", "dp"}), (Group{1, 13, 5, 17, 9, 21}));
  EXPECT_EQ(topology.placementOf(21, 8).node, 2);
  EXPECT_EQ(topology.placementOf(21, 8).localRank, 5);
}

constexpr const char *kShuffled = R"({
  "mesh": {"dp": 2, "sharding": 3, "ep": 2, "sep": 2}, "micro_batches": 2,
  "order": ["ep", "sharding", "sep", "dp"]})";

TEST(Topology, CountsDataRanksInOneOrderWhateverThePlans) {
  Topology topology = topologyOf(kShuffled);
  EXPECT_EQ(topology.dataWorldSize(), 12);
  Shape dataRanks;
  for (int64_t rank = 0; rank < topology.worldSize(); ++rank)
    dataRanks.push_back(topology.dataRankOf(rank));
  EXPECT_EQ(dataRanks, (Shape{0, 6, 0, 6, 2, 8, 2, 8, 4, 10, 4, 10,
                              1, 7, 1, 7, 3, 9, 3, 9, 5, 11, 5, 11}));
  // Of 17 rows, dp leaves this rank 9 to 16, sharding 12 to 14, and ep the
  // last.
  EXPECT_EQ(topology.rowsOf(17, 17), (Interval{14, 1}));
}

TEST(Topology, NamesTheRowsThatTheRuntimeGivesEachRank) {
  Plan plan = Plan::parse(kShuffled, "plan.json");
  Topology topology(plan);
  for (int64_t size : {1, 5, 12, 17, 48}) {
    TensorInfo batch{.name = "batch",
                     .layout = {{DimLayout({{size, plan.dataAxes()}})}},
                     .stages = {0}};
    SpiedSession spied(bundleHolding(plan.mesh(), {batch}));
    spied.write("batch", ramp(size));
    std::vector<Values> expected;
    for (int64_t rank = 0; rank < topology.worldSize(); ++rank) {
      Interval rows = topology.rowsOf(rank, size);
      expected.push_back(ramp(rows.size, static_cast<double>(rows.offset)));
    }
    EXPECT_EQ(spied.uploads(), expected) << size << " rows";
  }
}

TEST(Topology, SeedsAreEqualOnlyWhereTheyMustBe) {
  // A 32-bit hash of this many ranks would collide about eight times.
  Topology topology = topologyOf(R"({"seed": 5, "mesh":
      {"dp": 64, "pp": 16, "sharding": 8, "ep": 2, "sep": 2, "mp": 8}})");
  std::vector<Topology::Seeds> seeds;
  std::set<uint32_t> distinct;
  for (int64_t rank = 0; rank < topology.worldSize(); ++rank) {
    auto [global, local, data] = seeds.emplace_back(topology.seedsOf(rank));
    distinct.insert({global, local, data});
  }
  for (const Group &group : topology.groups({"mp"}))
    for (int64_t rank : group)
      ASSERT_EQ(seeds[rank].global, seeds[group[0]].global);
  for (const Group &group : topology.groups({"pp", "sep", "mp"}))
    for (int64_t rank : group)
      ASSERT_EQ(seeds[rank].data, seeds[group[0]].data);
  EXPECT_EQ(distinct.size(), 262'144U + 32'768U + 1'024U);
}

TEST(Topology, SeedsFollowThePlansSeedAndNotItsOrder) {
  auto seedOf = [](std::string_view keys) {
    Topology topology =
        topologyOf(concat(R"({"mesh": {"dp": 2, "mp": 2}, )", keys, "}"));
    return topology.seedsOf(topology.rankAt({"dp"}, Shape{1})).local;
  };
  EXPECT_EQ(seedOf(R"("seed": 1)"),
            seedOf(R"("seed": 1, "order": ["mp", "dp"])"));
  EXPECT_NE(seedOf(R"("seed": 1)"), seedOf(R"("seed": 2)"));
  EXPECT_NE(seedOf(R"("seed": 1)"), seedOf(R"("seed": 4294967297)"));
}

TEST(Topology, RefusesWhatDoesNotFit) {
  Topology topology = topologyOf(R"({"mesh": {"dp": 2, "mp": 2}})");
  EXPECT_THAT([&] { topology.seedsOf(4); },
              failsWith("there is no rank 4: the ranks are 0 to 3"));
  EXPECT_THAT([&] { topology.placementOf(-1, 8); }, failsWith("no rank -1"));
  EXPECT_THAT([&] { topology.placementOf(0, 0); },
              failsWith("at least 1 rank"));
  EXPECT_THAT([&] { topology.groups({"shard"}); },
              failsWith(R"(did you mean "sharding"?)"));
  EXPECT_THAT([&] { topology.groups({"tp"}); },
              failsWith(R"(did you mean "mp"?)"));
  EXPECT_THAT([&] { topology.groups({"dp", "dp"}); },
              failsWith("listed twice"));
  EXPECT_THAT([&] { topology.rankAt({"mp"}, Shape{2}); },
              failsWith(R"("mp" has no coordinate 2: its degree is 2)"));
  EXPECT_THAT([&] { topology.rankAt({"mp"}, {}); },
              failsWith("but 0 coordinates"));
  EXPECT_THAT([&] { topology.rowsOf(0, -1); }, failsWith("rows, not -1"));
  EXPECT_THAT([&] { topology.rowsOf(0, INT64_MAX); }, failsWith("rows, not 9"));
  EXPECT_THAT([] { topologyOf(R"({"mesh": {}, "sede": 1})"); },
              failsWith(R"(did you mean "seed"?)"));
}

} // namespace topology_test
} // namespace distopt
