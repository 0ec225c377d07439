// Hand-written programs, each with one way to hang or to race.

#include "distopt/Verifier/Verifier.h"
#include "test/unit/Fails.h"

namespace distopt {
namespace verifier_test {

constexpr int64_t kBytes = 64;

Address at(int64_t buffer) {
  return {Address::Base::Arena, 0, buffer * kBytes};
}

Instruction transfer(bool isSend, int64_t stage, int64_t buffer,
                     Stream stream = 0) {
  return {instr::Transfer{
              isSend, stage, at(buffer), kBytes, stream, 0, DType::F32, {4, 4}},
          {{0, kBytes, !isSend}}};
}
Instruction send(int64_t stage, int64_t buffer = 0) {
  return transfer(true, stage, buffer);
}
Instruction receive(int64_t stage, int64_t buffer = 1) {
  return transfer(false, stage, buffer);
}
Instruction group(const Instructions &body) { return {instr::Group{body}}; }

Instruction allReduce(int group, Stream stream = 0, int64_t count = 16) {
  return {instr::Collective{.group = group,
                            .count = count,
                            .from = at(0),
                            .to = at(1),
                            .stream = stream},
          {{0, kBytes, false}, {0, kBytes, true}}};
}
Instruction kernel(int64_t buffer, bool writes) {
  return {instr::Launch{0, {at(buffer)}}, {{0, kBytes, writes}}};
}
Instruction record(int event, Stream stream) {
  return {instr::Event{true, event, stream}};
}
Instruction await(int event, Stream stream) {
  return {instr::Event{false, event, stream}};
}

/// One program for each coordinate of `first`. Each runs on all of `y`.
auto verifying(AxisKind kind, const std::vector<Instructions> &bodies,
               int64_t y = 2) {
  Manifest manifest{.mesh = {{{"x", std::ssize(bodies), kind}, {"y", y}}}};
  manifest.groups = {{manifest.mesh.axis(0)},
                     {manifest.mesh.axis(1)},
                     {manifest.mesh.axis(0), manifest.mesh.axis(1)}};
  for (int64_t x = 0; x < std::ssize(bodies); ++x)
    manifest.programs.push_back(
        {{{x, 1}, {0, y}}, {{"main", 1, bodies[x]}}, 4 * kBytes, 2, 2});
  return [manifest] { verifyPrograms(manifest); };
}
auto onStages(const std::vector<Instructions> &bodies) {
  return verifying(AxisKind::Stages, bodies);
}
auto sideBySide(const std::vector<Instructions> &bodies) {
  return verifying(AxisKind::Space, bodies);
}

TEST(Verifier, TwoStagesThatBothSendFirstNeedGroups) {
  EXPECT_THAT(onStages({{send(1), receive(1)}, {send(0), receive(0)}}),
              failsWith("the ranks would deadlock:\n"
                        "note: rank 0 waits for rank 2 at send 0 of F32[4, 4] "
                        "to stage 1 in main\n"
                        "note: rank 2 waits for rank 0 at send 0 of F32[4, 4] "
                        "to stage 0 in main"));
  EXPECT_NO_THROW(onStages(
      {{group({send(1), receive(1)})}, {group({send(0), receive(0)})}})());
}

TEST(Verifier, AGroupFinishesAsAWhole) {
  Instructions middle{receive(0), send(2)};
  EXPECT_NO_THROW(onStages({{group({send(1), send(2)})},
                            middle,
                            {group({receive(1), receive(0, 2)})}})());
  EXPECT_NO_THROW(onStages(
      {{group({send(2), send(1)})}, middle, {receive(1), receive(0)}})());
  EXPECT_THAT(
      onStages({{send(2), send(1)}, middle, {receive(1), receive(0)}}),
      failsWith(
          "rank 0 waits for rank 4 at send 0 of F32[4, 4] to stage 2 in main\n"
          "note: rank 4 waits for rank 2 at receive 0 of F32[4, 4] from stage "
          "1 in main\n"
          "note: rank 2 waits for rank 0"));
}

TEST(Verifier, ASendNeedsAReceiver) {
  EXPECT_THAT(onStages({{send(1)}, {}}),
              failsWith("rank 2 has finished its step"));
  EXPECT_THAT(onStages({{send(2)}, {}}), failsWith("rank 0 has no peer"));
}

TEST(Verifier, BothEndsAgreeOnShapeAndType) {
  for (auto change : {+[](instr::Transfer &end) { end.shape = {2, 8}; },
                      +[](instr::Transfer &end) { end.type = DType::I32; },
                      +[](instr::Transfer &end) { end.message = 1; }}) {
    Instruction other = receive(0);
    change(std::get<instr::Transfer>(other.op));
    EXPECT_THAT(onStages({{send(1)}, {other}}),
                failsWith("two ranks disagree"));
  }
  EXPECT_THAT(sideBySide({{allReduce(0)}, {allReduce(0, 0, 8)}}),
              failsWith("rank 2 is at all_reduce over x of F32[8]"));
}

TEST(Verifier, CommunicatorsKeepOneOrderEvenOnDifferentStreams) {
  EXPECT_THAT(
      sideBySide(
          {{allReduce(0), allReduce(2, 1)}, {allReduce(2, 1), allReduce(0)}}),
      failsWith(
          "rank 0 waits for rank 2 at all_reduce over x of F32[16] in main\n"
          "note: rank 2 waits for rank 0 at all_reduce over x, y"));
}

TEST(Verifier, OtherGroupsMaySkipACollective) {
  EXPECT_NO_THROW(sideBySide({{allReduce(1), allReduce(0)}, {allReduce(0)}})());
}

TEST(Verifier, ACollectiveIsInTheSameBranchOnAllRanks) {
  EXPECT_THAT(
      sideBySide({{{instr::If{at(3), {allReduce(0)}, {}}}}, {allReduce(0)}}),
      failsWith("in another loop or branch"));
}

TEST(Verifier, ALongLoopIsNotPlayedOut) {
  Instruction loop{instr::For{0, int64_t{1} << 50, {allReduce(2)}}};
  EXPECT_NO_THROW(verifying(AxisKind::Space, {{loop}, {loop}}, 8192)());
}

TEST(Verifier, ABucketIsLeftAloneUntilItsStreamIsDone) {
  auto overlapping = [](const Instruction &meanwhile) {
    return sideBySide({{kernel(0, true), record(0, 0), await(0, 1),
                        allReduce(1, 1), record(1, 1), meanwhile, await(1, 0),
                        kernel(1, false), kernel(0, true)}});
  };
  EXPECT_NO_THROW(overlapping(kernel(0, false))());
  EXPECT_NO_THROW(overlapping(kernel(2, true))());
  EXPECT_THAT(
      overlapping(kernel(0, true)),
      failsWith(
          "rank 0 would reuse a buffer that is in flight:\n"
          "note: all_reduce over y of F32[16] in main reads it on stream 1\n"
          "note: kernel 0 in main writes it on stream 0, and no event orders "
          "the two"));
  EXPECT_THAT(overlapping(kernel(1, false)),
              failsWith("kernel 0 in main reads it"));
}

TEST(Verifier, AWaitSeesOnlyWhatCameBeforeItsRecord) {
  EXPECT_THAT(sideBySide({{record(0, 0), kernel(0, true), await(0, 1),
                           allReduce(1, 1)}}),
              failsWith("in flight"));
}

TEST(Verifier, ALoopsNextRoundCanRaceWithItsLast) {
  Instruction loop{instr::For{
      0, 5, {kernel(0, true), record(0, 0), await(0, 1), allReduce(1, 1)}}};
  EXPECT_THAT(sideBySide({{loop}}), failsWith("in flight"));
}

TEST(Verifier, EachStreamForksAndJoinsWithinTheStep) {
  EXPECT_THAT(sideBySide({{allReduce(1, 1), record(1, 1), await(1, 0)}}),
              failsWith("is on stream 1, which has not forked from stream 0"));
  EXPECT_THAT(sideBySide({{record(0, 0), await(0, 1), allReduce(1, 1)}}),
              failsWith("stream 1 does not join stream 0"));
  EXPECT_THAT(sideBySide({{await(1, 0)}}),
              failsWith("event 1 in main before the step has recorded it"));
}

TEST(Verifier, ALaterCallCanRaceThoughTheFirstDoesNot) {
  auto calling = [](const Instructions &callee, const Instructions &main) {
    Manifest manifest{.mesh = {{{"x", 2}}}};
    manifest.groups = {{manifest.mesh.axis(0)}};
    manifest.programs.push_back(
        {{{0, 2}}, {{"task", 0, callee}, {"main", 0, main}}, 4 * kBytes, 2, 2});
    return [manifest] { verifyPrograms(manifest); };
  };
  Instruction call{instr::Call{}};
  EXPECT_THAT(calling({kernel(0, true)},
                      {call, record(0, 0), await(0, 1), allReduce(0, 1),
                       record(1, 1), call, await(1, 0)}),
              failsWith("kernel 0 in task writes it"));
  // The task relies on its caller's fork.
  EXPECT_THAT(calling({allReduce(0, 1), record(1, 1), await(1, 0)},
                      {record(0, 0), await(0, 1), call, kernel(0, true), call}),
              failsWith("kernel 0 in main writes it"));
}

TEST(Verifier, AGroupDoesNotReceiveIntoWhatItSends) {
  EXPECT_THAT(onStages({{group({send(1), receive(1, 0)})},
                        {group({send(0), receive(0)})}}),
              failsWith("in flight"));
}

} // namespace verifier_test
} // namespace distopt
