// What the executables of one client share, and who owns a buffer's memory.

#include "test/unit/Fails.h"
#include "test/unit/SpiedSession.h"

namespace distopt {
namespace client_test {

using testing::Each;
using testing::Field;
using testing::SizeIs;

constexpr Axis kX{0, 1, 2}, kY{1, 1, 2};
constexpr Address kWeight{Address::Base::Tensor, 0, 0}, kTemporary;
constexpr int64_t kWeightBytes = 8;

/// A step sums the weight over `x` in an arena of `arenaBytes`, so it doubles a
/// replicated weight.
Bundle doubling(int64_t arenaBytes, const Axes &sharding = {},
                const char *name = "x") {
  TensorInfo weight{.name = "w",
                    .role = Role::Parameter,
                    .layout = {{DimLayout({{2, sharding}})}},
                    .stages = {0},
                    .written = true};
  int64_t count = 2 / sizeOf(sharding);
  Bundle bundle = bundleHolding(
      {{{name, 2}, {"y", 2}}}, {weight},
      {{instr::Collective{.count = count, .from = kWeight, .to = kTemporary}},
       {instr::Copy{kTemporary, kWeight, 4 * count}}});
  bundle.manifest.groups = {{kX}};
  bundle.manifest.programs[0].arenaBytes = arenaBytes;
  return bundle;
}

class Clients : public testing::Test {
protected:
  Clients() { write(*home, {1, 2}); }

  std::unique_ptr<Session> beside(Bundle bundle) {
    return std::make_unique<Session>(std::move(bundle), home,
                                     Session::Purpose::Training);
  }
  static void write(Session &session, const Values &values) {
    session.write(session.tensor("w"),
                  hostTensor(session.tensor("w"), values).data);
  }
  static Values valuesOf(const Buffer &buffer) {
    HostTensor tensor = buffer.read();
    return {tensor[0], tensor[1]};
  }
  const Buffer &weight() { return home->buffer(home->tensor("w")); }
  static float &firstOf(const DeviceMemory &view) {
    return *reinterpret_cast<float *>(view.get());
  }

  std::vector<RankLog> logs = std::vector<RankLog>(4);
  std::shared_ptr<Session> home =
      std::make_shared<Session>(doubling(256), spiedClient(logs));
};

TEST_F(Clients, MakeEachGroupOnce) {
  // One group is the program's, and the other has the weight's replicas.
  EXPECT_THAT(logs, Each(Field(&RankLog::groups, SizeIs(2))));
  for (int shape = 1; shape <= 30; ++shape)
    beside(doubling(256 * shape, {}, shape % 2 ? "x" : "renamed"))->step();
  EXPECT_THAT(logs, Each(Field(&RankLog::groups, SizeIs(2))));
  EXPECT_EQ(valuesOf(weight()), (Values{0x1p30, 0x1p31}));
}

TEST_F(Clients, HaveOneArenaOfTheLargestSizeInUse) {
  std::unique_ptr<Session> large = beside(doubling(4096)),
                           small = beside(doubling(512));
  EXPECT_EQ(logs[3].liveBytes(), kWeightBytes + 4096);
  large.reset();
  EXPECT_EQ(logs[3].liveBytes(), kWeightBytes + 512);
  small.reset();
  EXPECT_EQ(logs[3].liveBytes(), kWeightBytes + 256);
  home.reset();
  EXPECT_EQ(logs[3].liveBytes(), 0);
}

TEST_F(Clients, AllocateNothingInAStep) {
  std::unique_ptr<Session> larger = beside(doubling(512)),
                           resharding = beside(doubling(256, {kY}));
  size_t before = logs[0].allocations.size();
  for (Session *session :
       {home.get(), larger.get(), resharding.get(), home.get()})
    session->step();
  EXPECT_EQ(logs[0].allocations.size(), before);
  EXPECT_EQ(valuesOf(weight()), (Values{16, 32}));
}

TEST_F(Clients, ReshardAWeightOnlyAfterItHasChanged) {
  std::unique_ptr<Session> resharding = beside(doubling(256, {kY}));
  auto uploadsToRead = [&] {
    size_t before = logs[0].uploads.size();
    resharding->read(resharding->tensor("w"));
    return logs[0].uploads.size() - before;
  };
  EXPECT_EQ(uploadsToRead(), 1U);
  EXPECT_EQ(uploadsToRead(), 0U);
  home->step();
  EXPECT_EQ(uploadsToRead(), 1U);
}

TEST_F(Clients, StayUsableAfterARefusedProgram) {
  EXPECT_THAT([&] { beside(doubling(int64_t{100} << 40)); },
              failsWith("does not fit in memory"));
  home->step();
  EXPECT_EQ(valuesOf(weight()), (Values{2, 4}));
}

TEST_F(Clients, LeaveCopiesAndViewsTheirValues) {
  Buffer copy = weight();
  DeviceMemory checked = weight().lend(1), trusted = weight().lend(2, true);
  home->step();
  EXPECT_EQ(valuesOf(weight()), (Values{2, 4}));
  write(*home, {7, 8});
  EXPECT_EQ(valuesOf(copy), (Values{1, 2}));
  EXPECT_EQ(firstOf(checked), 1);
  EXPECT_EQ(firstOf(trusted), 1);
}

TEST_F(Clients, RefuseAShardThatWasWrittenThroughAView) {
  firstOf(weight().lend(3)) = 5;
  for (int tries = 0; tries < 2; ++tries)
    EXPECT_THAT([&] { home->step(); },
                failsWith(R"(rank 3's shard of "w" was changed)"));
  EXPECT_THAT([&] { weight().lend(3); }, failsWith("was changed"));
  write(*home, {3, 4});

  // Once the buffer has moved, the view's memory is the borrower's alone.
  DeviceMemory view = weight().lend(3);
  home->step();
  firstOf(view) = 5;
  EXPECT_EQ(valuesOf(weight()), (Values{6, 8}));
  EXPECT_EQ(weight().findUnequalReplicas(), std::nullopt);
}

} // namespace client_test
} // namespace distopt
