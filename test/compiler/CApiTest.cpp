#include "CApiSessions.h"
#include "ThreadHost.h"
#include "distopt/Support/Files.h"
#include "distopt/Support/Json.h"

#include <cmath>
#include <future>
#include <gmock/gmock.h>
#include <sys/wait.h>

using testing::ElementsAre;
using testing::HasSubstr;

namespace distopt {
namespace c_api_test {

TEST(CApi, CompilesInSeveralThreadsAtOnce) {
  std::vector<std::future<Floats>> results;
  for (const char *plan : {kTraining, kSharded, kTraining, kSharded})
    results.push_back(std::async(std::launch::async,
                                 [=] { return train(start(compile(plan))); }));
  for (std::future<Floats> &result : results)
    EXPECT_THAT(result.get(), ElementsAre(6, 14));
}

TEST(CApi, SavesAndLoadsABundle) {
  TemporaryFolder folder;
  Path path = folder.path() / "bundle";
  EXPECT_THAT(
      messageOf(distoptBundleSave(compile(kTraining).get(), path.c_str())),
      HasSubstr("toBeSaved"));
  succeed(
      distoptBundleSave(compile(kTraining, "x:2x2", 1).get(), path.c_str()));
  DistOptBundle *loaded = nullptr;
  succeed(distoptBundleLoad(path.c_str(), &loaded));
  EXPECT_THAT(train(start({loaded, distoptBundleDestroy})), ElementsAre(6, 14));
}

TEST(CApi, BindsOneBundleToSeveralShapes) {
  DistOptBundle *made = nullptr;
  succeed(
      distoptCompile(kProgram, nullptr, kTraining, nullptr, nullptr, &made));
  BundleHandle named(made, distoptBundleDestroy);
  auto bind = [&](const char *shape) -> BundleHandle {
    succeed(distoptBundleBind(named.get(), &shape, 1, &made));
    return {made, distoptBundleDestroy};
  };
  SessionHandle home = start(bind("x:3x2"));
  EXPECT_EQ(step(home, {1, 1, 1, 1, 1, 1}), 90);
  // With one row, the second rank has none.
  EXPECT_EQ(step(startBeside(bind("x:1x2"), home, 0), {1, 0}), 7);
  EXPECT_THAT(read(home, "w", 2), ElementsAre(6, 17));
  EXPECT_THAT([&] { bind("x:3x5"); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("[3, 5]")));
}

TEST(CApi, SessionsShareWeightsUnderAnyPlans) {
  for (const char *plan : {kTraining, kSharded}) {
    SessionHandle home = start(compile(kTraining));
    SessionHandle longer = startBeside(compile(plan, "x:3x2"), home, 0);
    SessionHandle judge =
        startBeside(compile(R"({"mesh": {"dp": 2}})", "x:1x2"), longer, 1);
    EXPECT_EQ(step(longer, {1, 1, 1, 1, 1, 1}), 90);
    EXPECT_THAT(train(home), ElementsAre(3, 11));
    home.reset();
    EXPECT_EQ(step(longer, {1, 0, 0, 0, 0, 0}), 3);
    EXPECT_EQ(step(judge, {1, 1}), 13);
    write(judge, "w", {5, 6});
    EXPECT_THAT(read(longer, "w", 2), ElementsAre(5, 6));
    EXPECT_EQ(distoptSessionSteps(judge.get()), 3);
  }
}

TEST(CApi, RefusesAProgramThatDoesNotFitItsHome) {
  SessionHandle home = start(compile(kTraining));
  auto refusal = [&](const char *plan, int evaluates) {
    DistOptSession *session = nullptr;
    return messageOf(distoptSessionStartBeside(compile(plan).get(), home.get(),
                                               evaluates, &session));
  };
  EXPECT_THAT(refusal(R"({"mesh": {}})", 1), HasSubstr("has 1 ranks"));
  EXPECT_THAT(refusal(kTraining, 1), HasSubstr("cannot have an optimizer"));
  EXPECT_THAT(
      refusal(R"({"mesh": {"dp": 2}, "optimizer": {"type": "adam"}})", 0),
      HasSubstr("lacks"));
  EXPECT_THAT(train(home), ElementsAre(6, 14));
}

TEST(CApi, ErrorsAreMessages) {
  DistOptBundle *bundle = nullptr;
  auto compiling = [&](const char *program, const char *plan) {
    return messageOf(distoptCompile(program, "m", plan, "p", nullptr, &bundle));
  };
  EXPECT_THAT(compiling("func.func @main(", nullptr), HasSubstr("m:1:"));
  EXPECT_THAT(compiling(kProgram, "{"), HasSubstr("p: error: parse"));
  EXPECT_THAT(compiling(nullptr, nullptr), HasSubstr("`program` is null"));
  EXPECT_EQ(bundle, nullptr);
  EXPECT_THAT(messageOf(distoptSessionStep(nullptr)),
              HasSubstr("`session` is null"));
  EXPECT_THAT(messageOf(distoptSessionRead(start(compile(kTraining)).get(), "w",
                                           nullptr, 8)),
              HasSubstr("`data` is null"));
}

TEST(CApi, ASessionBesideAnotherHasSettingsAndResultsOfItsOwn) {
  constexpr const char *kScaled = R"(
func.func @main(%w: tensor<2xf32> {dist.name = "w", dist.role = "frozen"},
                %s: tensor<2xf32> {dist.name = "s", dist.role = "setting"},
                %x: tensor<2xf32> {dist.name = "x", dist.role = "input"})
    -> (tensor<2xf32> {dist.name = "scaled"}) {
  %0 = nn.mul %w, %s : tensor<2xf32>
  %1 = nn.add %0, %x : tensor<2xf32>
  return %1 : tensor<2xf32>
})";
  DistOptBundle *bundle = nullptr;
  succeed(distoptCompile(kScaled, nullptr, R"({"mesh": {"dp": 2}})", nullptr,
                         nullptr, &bundle));
  SessionHandle home = start(compile(kTraining));
  SessionHandle beside = startBeside({bundle, distoptBundleDestroy}, home, 1);
  write(beside, "s", {2, 3});
  write(beside, "x", {1, 1});
  succeed(distoptSessionStep(beside.get()));
  EXPECT_THAT(read(beside, "scaled", 2), ElementsAre(21, 61));
  beside.reset();
  EXPECT_THAT(train(home), ElementsAre(6, 14));
}

std::string save(const SessionHandle &session, const Path &folder,
                 const DistOptSaveOptions &options = {}) {
  return messageOf(
      distoptSessionSaveWith(session.get(), folder.c_str(), &options));
}

void load(const SessionHandle &session, const Path &folder) {
  succeed(distoptSessionLoad(session.get(), folder.c_str(), 0));
}

std::pair<Json, std::string> describe(const Path &folder) {
  const char *json = nullptr;
  const void *attachment = nullptr;
  size_t bytes = 0;
  succeed(
      distoptCheckpointDescribe(folder.c_str(), &json, &attachment, &bytes));
  return {Json::parse(json), {static_cast<const char *>(attachment), bytes}};
}

TEST(CApi, AnAttachmentBelongsToOneSave) {
  TemporaryFolder folder;
  SessionHandle session = start(compile(kTraining));
  std::string bytes("a\0b", 3);
  DistOptSaveOptions options{.attachment = bytes.data(), .attachmentBytes = 3};
  train(session);
  EXPECT_EQ(save(session, folder.path(), options), "");
  auto [json, attachment] = describe(folder.path());
  EXPECT_EQ(attachment, bytes);
  EXPECT_EQ(json["rows"], 2);
  EXPECT_EQ(json["tensors"]["w"]["shape"], Json::array({2}));

  Path file =
      folder.path() / ("attachment." + json["tag"].get<std::string>() + ".bin");
  writeFile(file, "abc");
  EXPECT_THAT([&] { describe(folder.path()); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("damaged")));
  EXPECT_EQ(save(session, folder.path()), "");
  EXPECT_EQ(describe(folder.path()).second, "");
  EXPECT_FALSE(std::filesystem::exists(file));
}

TEST(CApi, ASaveKeepsAnAttachmentThatItResumedFrom) {
  TemporaryFolder folder;
  BundleHandle bundle = compile(kTraining);
  EXPECT_EQ(save(start(bundle), folder.path(),
                 {.attachment = "a", .attachmentBytes = 1}),
            "");
  SessionHandle session = start(bundle);
  load(session, folder.path());
  EXPECT_THAT(save(session, folder.path()), HasSubstr("has an attachment"));
  EXPECT_EQ(
      save(session, folder.path(), {.attachment = "b", .attachmentBytes = 1}),
      "");
}

TEST(CApi, AnExportsDescriptionIsChecked) {
  TemporaryFolder folder;
  SessionHandle session = start(compile(kTraining));
  auto saving = [&](const char *json) {
    return save(session, folder.path(), {.exportJson = json});
  };
  EXPECT_THAT(saving("[]"), HasSubstr(R"(needs a "file")"));
  EXPECT_THAT(saving(R"({"file": "../a.safetensors", "tensors": {}})"),
              HasSubstr("with no folder"));
  EXPECT_THAT(saving(R"({"file": "a.safetensors", "tensors": {"v": "v"}})"),
              HasSubstr(R"(names "v")"));
  EXPECT_THAT(
      saving(
          R"({"file": "a.safetensors", "tensors": {}, "beside": {"/c": ""}})"),
      HasSubstr("cannot name a file"));
  EXPECT_EQ(saving(R"({"file": "a.safetensors", "tensors": {"v": "w"}})"), "");
}

TEST(CApi, ASaveMakesNoTensorLessFinite) {
  TemporaryFolder folder;
  SessionHandle session = start(compile(kSharded));
  auto saving = [&](float value, int overwrite = 0) {
    write(session, "w", {1, value});
    return save(session, folder.path(), {.overwrite = overwrite});
  };
  EXPECT_EQ(saving(INFINITY), "");
  EXPECT_EQ(saving(-INFINITY), "");
  EXPECT_THAT(saving(NAN), HasSubstr(R"("w" holds NaN)"));
  EXPECT_EQ(saving(2), "");
  EXPECT_THAT(saving(INFINITY), HasSubstr(R"("w" holds an infinity)"));
  load(session, folder.path());
  EXPECT_THAT(read(session, "w", 2), ElementsAre(1, 2));
  EXPECT_EQ(saving(NAN, /*overwrite=*/1), "");
}

TEST(CApi, OnlyTheFirstOfTwoThatResumeMaySave) {
  TemporaryFolder folder;
  BundleHandle bundle = compile(kTraining);
  SessionHandle first = start(bundle), second = start(bundle);
  EXPECT_EQ(save(start(bundle), folder.path()), "");
  load(first, folder.path());
  load(second, folder.path());
  EXPECT_EQ(save(first, folder.path()), "");
  EXPECT_THAT(save(second, folder.path()), HasSubstr("would lose that work"));

  const char *progress = nullptr;
  succeed(distoptSessionProgress(first.get(), &progress));
  succeed(distoptSessionSetProgress(second.get(), progress));
  succeed(distoptSessionSetProgress(second.get(), R"({"rows": 7})"));
  EXPECT_EQ(save(second, folder.path()), "");
  EXPECT_EQ(describe(folder.path()).first["rows"], 7);
}

TEST(CApi, ASessionThatGoesBackMayReplaceItsOwnSaves) {
  TemporaryFolder best, last;
  SessionHandle session = start(compile(kTraining));
  EXPECT_EQ(save(session, best.path()), "");
  train(session);
  EXPECT_EQ(save(session, last.path()), "");
  load(session, best.path());
  EXPECT_EQ(save(session, last.path()), "");
}

/// Adam trains those of the weights `w` and `v` that match `params`.
SessionHandle training(const char *params) {
  constexpr const char *kProduct = R"(
func.func @main(%w: tensor<2xf32> {dist.name = "w", dist.role = "parameter"},
                %v: tensor<2xf32> {dist.name = "v", dist.role = "parameter"},
                %x: tensor<2x2xf32> {dist.name = "x", dist.role = "input"})
    -> (tensor<f32> {dist.name = "loss"}) {
  %0 = nn.mul %w, %v : tensor<2xf32>
  %1 = nn.matmul "mk,k->m" %x, %0 : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2xf32>
  %2 = nn.reduce sum %1 over [0] : tensor<2xf32> -> tensor<f32>
  return %2 : tensor<f32>
})";
  Json optimizer{{"type", "adam"}, {"lr", 1}};
  optimizer["groups"][0]["params"] = params;
  Json plan{{"mesh", Json::object()}, {"optimizer", optimizer}};
  DistOptBundle *bundle = nullptr;
  succeed(distoptCompile(kProduct, nullptr, plan.dump().c_str(), nullptr,
                         nullptr, &bundle));
  SessionHandle session = start({bundle, distoptBundleDestroy});
  write(session, "v", {1, 1});
  return session;
}

TEST(CApi, AFrozenWeightKeepsItsMomentsInEverySave) {
  TemporaryFolder first, second;
  SessionHandle before = training("*"), frozen = training("v");
  train(before);
  EXPECT_EQ(save(before, first.path()), "");
  load(frozen, first.path());
  EXPECT_EQ(save(frozen, second.path()), "");
  EXPECT_EQ(
      save(frozen, first.path(), {.attachment = "a", .attachmentBytes = 1}),
      "");
  constexpr const char *kMoment = "optimizer.state.w.exp_avg";
  for (const TemporaryFolder *folder : {&first, &second}) {
    SessionHandle after = training("*");
    load(after, folder->path());
    EXPECT_THAT(read(after, kMoment, 2),
                testing::AllOf(read(before, kMoment, 2),
                               testing::Each(testing::Ne(0))));
  }

  SessionHandle other = training("v");
  DistOptLoadOptions dropping{.dropsFrozenMoments = 1};
  succeed(
      distoptSessionLoadWith(other.get(), second.path().c_str(), &dropping));
  EXPECT_THAT(save(other, second.path()), HasSubstr(R"(moments of "w")"));
  EXPECT_EQ(save(other, second.path(), {.overwrite = 1}), "");
  EXPECT_FALSE(describe(second.path()).first["tensors"].contains(kMoment));
}

TEST(CApi, AnUnfrozenWeightStartsAnewInASessionThatHasStepped) {
  TemporaryFolder folder;
  SessionHandle before = training("v"), after = training("*");
  train(before);
  write(before, "v", {-3, -3});
  EXPECT_EQ(save(before, folder.path()), "");
  train(after);
  load(after, folder.path());
  // Adam's first update is the learning rate, against the gradient's sign.
  EXPECT_THAT(train(after), testing::Pointwise(testing::FloatEq(), {11, 21}));
}

TEST(CApi, AForkedChildLeavesTheSessionToItsParent) {
  TemporaryFolder folder;
  SessionHandle session = start(compile(kTraining));
  pid_t child = fork();
  if (child == 0) {
    alarm(20);
    bool isRefused = true;
    for (const std::string &message :
         {messageOf(distoptSessionStep(session.get())),
          save(session, folder.path())})
      isRefused &= message.find("a forked child") != message.npos;
    session.reset();
    std::exit(isRefused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(train(session), ElementsAre(6, 14));
}

TEST(CApi, ProcessesMeetAndReadAlone) {
  ThreadHost host(2);
  BundleHandle replicated = compile(kTraining), sharded = compile(kSharded);
  auto runRank = [&](int64_t rank) {
    DistOptCommunicator communicator = host.communicatorOf(rank);
    DistOptJob *job = nullptr;
    succeed(distoptJobOverCommunicator(&communicator, &job));
    std::string own(rank + 1, static_cast<char>('a' + rank));
    const void *all = nullptr;
    const size_t *sizes = nullptr;
    auto expectBoth = [&] {
      EXPECT_THAT(std::vector(sizes, sizes + 2), ElementsAre(1, 2));
      EXPECT_EQ(std::string(static_cast<const char *>(all), 3), "abb");
    };
    succeed(
        distoptJobMeet(job, "greeting", own.data(), own.size(), &all, &sizes));
    expectBoth();
    SessionHandle session = start(replicated, job);
    succeed(distoptSessionMeet(session.get(), "greeting", own.data(),
                               own.size(), &all, &sizes));
    expectBoth();

    Floats w(2);
    int isRead = 0;
    if (rank == 1) {
      succeed(
          distoptSessionReadAlone(session.get(), "w", w.data(), 8, &isRead));
      EXPECT_EQ(isRead, 1);
      EXPECT_THAT(w, ElementsAre(10, 20));
    }
    succeed(distoptJobOverCommunicator(&communicator, &job));
    succeed(distoptSessionReadAlone(start(sharded, job).get(), "w", w.data(), 8,
                                    &isRead));
    EXPECT_EQ(isRead, 0);
  };
  std::future<void> second = std::async(std::launch::async, runRank, 1);
  runRank(0);
  second.get();
}

/// Returns what each of two ranks gives, or else the message of its failure.
std::vector<std::string> trainOver(ThreadHost &host) {
  BundleHandle bundle = compile(kSharded);
  auto runRank = [&](int64_t rank) -> std::string {
    try {
      DistOptCommunicator communicator = host.communicatorOf(rank);
      DistOptJob *job = nullptr;
      succeed(distoptJobOverCommunicator(&communicator, &job));
      return testing::PrintToString(train(start(bundle, job)));
    } catch (const std::exception &error) {
      return error.what();
    }
  };
  std::future<std::string> second = std::async(std::launch::async, runRank, 1);
  std::string first = runRank(0);
  return {first, second.get()};
}

TEST(CApi, RunsOverTheHostsCommunicator) {
  ThreadHost host(2);
  EXPECT_THAT(trainOver(host), testing::Each("{ 6, 14 }"));
}

TEST(CApi, AFailureOfTheHostsCommunicatorIsAnError) {
  ThreadHost host(2);
  host.brokenKind = "reduce_scatter";
  EXPECT_THAT(trainOver(host), testing::Each(HasSubstr("the cable is cut")));
}

} // namespace c_api_test
} // namespace distopt
