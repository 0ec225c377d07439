// How the ranks' shards get their first values.

#include "distopt/Runtime/Session/TensorFiles.h"
#include "test/unit/Fails.h"
#include "test/unit/SpiedSession.h"

#include <cmath>
#include <numeric>

namespace distopt {
namespace start_up_test {

using testing::Each;
using testing::Field;
using testing::IsEmpty;
using Uploads = std::vector<Values>;
using Groups = std::vector<std::vector<int64_t>>;

constexpr Axis kX{0, 1, 2}, kY{1, 1, 4};
constexpr Address kFirstTensor{Address::Base::Tensor, 0, 0},
    kSecondTensor{Address::Base::Tensor, 1, 0};

Mesh grid() { return {{{"x", 2}, {"y", 4}}}; }

TensorInfo weight(std::string name, const Factors &dims,
                  Role role = Role::Parameter) {
  TensorInfo tensor{.name = std::move(name), .role = role, .stages = {0}};
  for (const Factor &dim : dims)
    tensor.layout.dims.emplace_back(Factors{dim});
  return tensor;
}

void expectHolds(SpiedSession &spied, std::string_view name,
                 const Values &values) {
  EXPECT_EQ(spied.read(name), values);
  EXPECT_EQ(
      spied.session.buffer(spied.session.tensor(name)).findUnequalReplicas(),
      std::nullopt);
}

/// What each rank gave to `addGroup`, which each must have called just once.
Groups onlyGroups(const SpiedSession &spied) {
  Groups groups;
  for (const RankLog &log : spied.logs) {
    EXPECT_EQ(log.groups.size(), 1U);
    groups.push_back(log.groups.at(0));
  }
  return groups;
}

TEST(StartUp, HandsEachShardToItsFirstReplicaAlone) {
  for (Role role : {Role::Parameter, Role::Frozen, Role::State}) {
    SpiedSession spied(
        bundleHolding(grid(), {weight("w", {{2}, {3, {kX}}}, role)}));
    spied.write("w", ramp(6));
    EXPECT_EQ(spied.uploads(),
              (Uploads{{0, 1, 3, 4}, {}, {}, {}, {2, 5}, {}, {}, {}}));
    expectHolds(spied, "w", ramp(6));
  }
}

TEST(StartUp, SkipsEmptyShardsButNotTheirGroups) {
  SpiedSession spied(bundleHolding(grid(), {weight("w", {{5, {kY}}})}));
  spied.write("w", ramp(5));
  EXPECT_EQ(spied.uploads(),
            (Uploads{{0, 1}, {2, 3}, {4}, {}, {}, {}, {}, {}}));
  EXPECT_EQ(
      onlyGroups(spied),
      (Groups{{0, 4}, {1, 5}, {2, 6}, {3, 7}, {0, 4}, {1, 5}, {2, 6}, {3, 7}}));
  EXPECT_EQ(spied.logs[2].broadcasts, 1);
  EXPECT_EQ(spied.logs[3].broadcasts, 0);
  expectHolds(spied, "w", ramp(5));
}

TEST(StartUp, BroadcastsOverThePartOfAnAxisThatDoesNotShard) {
  constexpr Axis kMajorHalfOfY{1, 1, 2};
  SpiedSession spied(
      bundleHolding(grid(), {weight("w", {{2, {kMajorHalfOfY}}})}));
  spied.write("w", {7, 8});
  EXPECT_EQ(spied.uploads(), (Uploads{{7}, {}, {8}, {}, {}, {}, {}, {}}));
  expectHolds(spied, "w", {7, 8});
}

TEST(StartUp, BroadcastsEachPartialValue) {
  for (auto [reduction, second] :
       {std::pair{Reduction::Sum, 0.0}, std::pair{Reduction::Max, -3.0}}) {
    TensorInfo tensor = weight("w", {{1}});
    tensor.layout = tensor.layout.withPartial({kX}, reduction);
    SpiedSession spied(bundleHolding(grid(), {tensor}));
    spied.write("w", {-3});
    EXPECT_EQ(spied.uploads(),
              (Uploads{{-3}, {}, {}, {}, {second}, {}, {}, {}}));
    expectHolds(spied, "w", {-3});
  }
}

Mesh pipeline() { return {{{"x", 2}, {"pp", 3, AxisKind::Stages}}}; }

TEST(StartUp, BroadcastsATiedWeightToTheStagesThatHoldIt) {
  TensorInfo tied = weight("w", {{2}});
  tied.stages = {0, 2};
  SpiedSession spied(bundleHolding(pipeline(), {tied}));
  spied.write("w", {1, 2});
  EXPECT_EQ(spied.uploads(), (Uploads{{1, 2}, {}, {}, {}, {}, {}}));
  std::vector<int64_t> holders{0, 3, 2, 5};
  EXPECT_EQ(onlyGroups(spied),
            (Groups{holders, {1}, holders, holders, {4}, holders}));
  expectHolds(spied, "w", {1, 2});
}

TEST(StartUp, SharesTheProgramsGroupBetweenStages) {
  TensorInfo first = weight("first", {{1}}), last = weight("last", {{1}});
  last.stages = {2};
  Bundle bundle = bundleHolding(pipeline(), {first, last});
  bundle.manifest.groups = {{kX}};
  SpiedSession spied(std::move(bundle));
  spied.write("first", {1});
  spied.write("last", {2});
  EXPECT_EQ(spied.uploads(), (Uploads{{1}, {}, {2}, {}, {}, {}}));
  EXPECT_EQ(onlyGroups(spied),
            (Groups{{0, 3}, {1, 4}, {2, 5}, {0, 3}, {1, 4}, {2, 5}}));
  expectHolds(spied, "last", {2});
}

TEST(StartUp, FollowsATensorsOwnMesh) {
  TensorInfo tensor = weight("w", {{2, {kX}}});
  tensor.mesh = Mesh{{{"a", 2}, {"b", 2}}, {6, 1, 3, 4}};
  SpiedSession spied(bundleHolding(grid(), {tensor}));
  spied.write("w", {1, 2});
  EXPECT_EQ(spied.uploads(), (Uploads{{}, {}, {}, {2}, {}, {}, {1}, {}}));
  EXPECT_EQ(onlyGroups(spied),
            (Groups{{0}, {6, 1}, {2}, {3, 4}, {3, 4}, {5}, {6, 1}, {7}}));
  expectHolds(spied, "w", {1, 2});
}

TEST(StartUp, SendsNothingThatEachRankCanGetByItself) {
  SpiedSession spied(bundleHolding(
      grid(),
      {weight("input", {{1}}, Role::Input), weight("lr", {}, Role::Setting),
       weight("generated", {{4}}), weight("sharded", {{8, {kX, kY}}})}));
  spied.write("input", {1});
  spied.write("lr", {2});
  EXPECT_THAT(spied.uploads(), Each(Values{1, 2}));
  spied.write("sharded", ramp(8));
  spied.session.step();
  EXPECT_THAT(spied.logs, Each(Field(&RankLog::groups, IsEmpty())));
  expectHolds(spied, "sharded", ramp(8));
}

TEST(StartUp, StaysOutOfTheMeasuredTraffic) {
  instr::Collective sum{.count = 4, .from = kFirstTensor, .to = kSecondTensor};
  Bundle bundle = bundleHolding(
      {{{"x", 2}}}, {weight("w", {{4}}), weight("sum", {{4}}, Role::Result)},
      {{sum}});
  bundle.manifest.groups = {{kX}};
  SpiedSession spied(std::move(bundle));
  spied.write("w", ramp(4));
  spied.session.step();
  spied.write("w", ramp(4));
  EXPECT_EQ(spied.read("sum"), (Values{0, 2, 4, 6}));
  EXPECT_EQ(spied.logs[1].broadcasts, 2);
  EXPECT_EQ(spied.session.executable().report().measuredCommBytes, 32);
}

TEST(StartUp, NoRankAllocatesOrStagesMoreThanItsOwnShards) {
  constexpr int64_t kShardBytes = 64 * 16 * 4;
  Factors columns{{64}, {64, {kY}}};
  TensorInfo offloaded = weight("offloaded", columns, Role::State);
  offloaded.offloaded = true;
  SpiedSession spied(
      bundleHolding(grid(), {weight("supplied", columns),
                             weight("generated", columns), offloaded}));
  spied.write("supplied", ramp(64 * 64));
  spied.write("offloaded", ramp(64 * 64));
  spied.session.step();
  for (int64_t rank = 0; rank < 8; ++rank) {
    const RankLog &log = spied.logs[rank];
    EXPECT_EQ(log.deviceBytes, 2 * kShardBytes);
    EXPECT_EQ(log.hostBytes, kShardBytes);
    EXPECT_EQ(log.uploads.size(), rank < 4 ? 3U : 1U);
    EXPECT_THAT(log.uploads, Each(testing::SizeIs(kShardBytes)));
  }
  expectHolds(spied, "offloaded", ramp(64 * 64));
}

/// A master weight that is sharded, after a 16-bit copy of it that is not.
Bundle masterAndCopy() {
  TensorInfo copy = weight("copy", {{3}}, Role::State);
  copy.type = DType::BF16;
  copy.copyOf = "master";
  return bundleHolding(grid(), {copy, weight("master", {{3, {kX}}})});
}

TEST(Copies, FollowEachWriteOfTheOriginal) {
  SpiedSession spied(masterAndCopy());
  spied.write("master", {1, 257, 259});
  expectHolds(spied, "copy", {1, 256, 260});
  spied.write("copy", {7, 8, 9});
  expectHolds(spied, "master", {1, 257, 259});
  spied.write("master", {4, 5, 6});
  spied.session.step();
  expectHolds(spied, "copy", {4, 5, 6});
}

TEST(Copies, AreRoundedFromAGeneratedOriginalWhicheverIsReadFirst) {
  SpiedSession copyFirst(masterAndCopy()), masterFirst(masterAndCopy());
  Values master = masterFirst.read("master"), rounded;
  for (double value : master)
    rounded.push_back(widenBF16(narrowToBF16(static_cast<float>(value))));
  EXPECT_THAT(rounded, Each(testing::Ne(0)));
  expectHolds(masterFirst, "copy", rounded);
  expectHolds(copyFirst, "copy", rounded);
  expectHolds(copyFirst, "master", master);
}

TEST(Copies, KeepTheirOwnValueWhenTheOriginalIsGenerated) {
  SpiedSession spied(masterAndCopy());
  spied.write("copy", {7, 8, 9});
  spied.session.step();
  expectHolds(spied, "copy", {7, 8, 9});
  EXPECT_EQ(spied.read("master"), SpiedSession(masterAndCopy()).read("master"));
}

TEST(Copies, KeepTheirOwnValueFromAFile) {
  SpiedSession spied(masterAndCopy());
  Session &session = spied.session;
  HostTensor copy = hostTensor(session.tensor("copy"), {7, 8, 9}),
             master = hostTensor(session.tensor("master"), {1, 2, 3});
  loadInputs(session,
             {{"copy", {copy.type, copy.shape, copy.data}},
              {"master", {master.type, master.shape, master.data}}},
             "in.safetensors");
  session.step();
  expectHolds(spied, "copy", {7, 8, 9});
  expectHolds(spied, "master", {1, 2, 3});
}

TEST(Copies, FindTheirOriginalsAmongThousands) {
  constexpr int kPairs = 5000;
  std::vector<TensorInfo> tensors;
  for (int i = 0; i < kPairs; ++i) {
    tensors.push_back(weight(concat("master", i), {}));
    tensors.push_back(weight(concat("copy", i), {}, Role::State));
    tensors.back().copyOf = concat("master", i);
  }
  SpiedSession spied(bundleHolding({}, std::move(tensors)));
  for (int i = 0; i < kPairs; ++i)
    spied.write(concat("master", i), {static_cast<double>(i)});
  spied.session.step();
  EXPECT_EQ(spied.logs[0].uploads.size(), 2U * kPairs);
  EXPECT_EQ(spied.read("copy4321"), Values{4321});
}

TEST(Copies, NeedAnOriginalOfTheirShape) {
  for (auto [original, why] : {std::pair{"missing", "is not a tensor"},
                               std::pair{"copy", "is a copy itself"},
                               std::pair{"longer", "has another shape"}}) {
    Bundle bundle = masterAndCopy();
    bundle.manifest.tensors[0].copyOf = original;
    bundle.manifest.tensors.push_back(weight("longer", {{4}}));
    EXPECT_THAT([&] { Session(bundle, "cpu"); }, failsWith(why));
  }
}

TEST(Initializer, UniformHasItsMeanDeviationAndRangeUnderAnySharding) {
  constexpr int64_t kCount = 100'001;
  auto draw = [](const Axes &axes) {
    TensorInfo tensor = weight("w", {{kCount, axes}});
    tensor.initializer = {.mean = 3, .deviation = 0.5, .uniform = true};
    return SpiedSession(bundleHolding(grid(), {tensor})).read("w");
  };
  Values values = draw({});
  double mean = std::reduce(values.begin(), values.end()) / kCount, squares = 0;
  for (double value : values)
    squares += (value - mean) * (value - mean);
  EXPECT_NEAR(mean, 3, 0.005);
  EXPECT_NEAR(std::sqrt(squares / kCount), 0.5, 0.003);
  auto [least, most] = std::ranges::minmax(values);
  EXPECT_NEAR(least, 3 - std::sqrt(0.75), 1e-4);
  EXPECT_NEAR(most, 3 + std::sqrt(0.75), 1e-4);
  EXPECT_EQ(draw({kY, kX}), values);
}

} // namespace start_up_test
} // namespace distopt
