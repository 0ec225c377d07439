// The C API's clients, buffers and executables, and its structs' sizes.

#include "CApiSessions.h"
#include "ThreadHost.h"
#include "api/C/SizedStructs.h"
#include "distopt-c/client.h"
#include "distopt/Support/Json.h"

#include <future>
#include <gmock/gmock.h>

namespace distopt::c_api_test {

using testing::ElementsAre;
using testing::HasSubstr;
using BufferHandle = std::shared_ptr<DistOptBuffer>;

/// An executable whose client's own handle is gone already.
class Loaded {
public:
  explicit Loaded(const char *plan) {
    DistOptClient *client = nullptr;
    succeed(distoptClientCreate("cpu", nullptr, 2, nullptr, &client));
    DistOptError *error =
        distoptExecutableLoad(client, compile(plan).get(), &executable);
    distoptClientDestroy(client);
    succeed(error);
  }
  Loaded(const Loaded &) = delete;
  Loaded &operator=(const Loaded &) = delete;
  ~Loaded() { distoptExecutableDestroy(executable); }

  BufferHandle buffer(const char *name, const DLTensor *values) const {
    DistOptBuffer *created = nullptr;
    succeed(distoptBufferCreate(executable, name, values, &created));
    return {created, distoptBufferDestroy};
  }

  BufferHandle buffer(const char *name, Floats values,
                      std::vector<int64_t> shape) const {
    DLTensor tensor{values.data(),
                    {kDLCPU, 0},
                    static_cast<int>(shape.size()),
                    {kDLFloat, 32, 1},
                    shape.data()};
    return buffer(name, &tensor);
  }

  /// Returns the weight after a step on the rows {1, 2} and {3, 4}.
  BufferHandle train(const BufferHandle &weight, int isDonated,
                     size_t numOutputs = 1) const {
    std::vector<const char *> names{"w", "x"};
    std::vector<BufferHandle> kept{weight, buffer("x", {1, 2, 3, 4}, {2, 2})};
    std::vector<std::string> others = otherArguments();
    for (const std::string &name : others) {
      names.push_back(name.c_str());
      kept.push_back(buffer(name.c_str(), nullptr));
    }
    std::vector<DistOptBuffer *> buffers;
    for (const BufferHandle &each : kept)
      buffers.push_back(each.get());
    std::vector<int> donated(buffers.size());
    donated[0] = isDonated;
    DistOptBuffer *updated = nullptr;
    DistOptRunArguments arguments{.names = names.data(),
                                  .buffers = buffers.data(),
                                  .count = buffers.size(),
                                  .donated = donated.data(),
                                  .outputNames = names.data(),
                                  .outputs = &updated,
                                  .numOutputs = numOutputs,
                                  .structSize = sizeof arguments};
    succeed(distoptExecutableRun(executable, &arguments));
    return {updated, distoptBufferDestroy};
  }

  DistOptExecutable *executable = nullptr;

private:
  std::vector<std::string> otherArguments() const {
    const char *json = nullptr;
    succeed(distoptExecutableTensors(executable, &json));
    std::vector<std::string> names;
    for (const Json &tensor : Json::parse(json))
      if (tensor["role"] == "state" || tensor["role"] == "setting")
        names.push_back(tensor["name"]);
    return names;
  }
};

using View = std::shared_ptr<DLManagedTensor>;

Floats floatsIn(const View &view) {
  const DLTensor &tensor = view->dl_tensor;
  const auto *data = static_cast<const float *>(tensor.data);
  return {data,
          data + product({tensor.shape, static_cast<size_t>(tensor.ndim)})};
}

Floats gather(const BufferHandle &buffer) {
  DLManagedTensor *tensor = nullptr;
  succeed(distoptBufferGather(buffer.get(), &tensor));
  return floatsIn({tensor, tensor->deleter});
}

View lend(const BufferHandle &buffer, int64_t rank) {
  DLManagedTensor *tensor = nullptr;
  succeed(distoptBufferLend(buffer.get(), rank, nullptr, &tensor));
  return {tensor, tensor->deleter};
}

auto throwsWith(const char *text) {
  return testing::ThrowsMessage<std::runtime_error>(HasSubstr(text));
}

TEST(CClient, AStepUpdatesADonatedBufferInPlaceAndKeepsAnyOther) {
  Loaded loaded(kTraining);
  BufferHandle first = loaded.buffer("w", {10, 20}, {2}),
               second = loaded.train(first, 0);
  EXPECT_THAT(gather(first), ElementsAre(10, 20));
  EXPECT_THAT(gather(second), ElementsAre(6, 14));

  void *memory = lend(second, 1)->dl_tensor.data;
  BufferHandle third = loaded.train(second, 1);
  EXPECT_THAT(gather(third), ElementsAre(2, 8));
  EXPECT_EQ(lend(third, 1)->dl_tensor.data, memory);
  EXPECT_THAT([&] { gather(second); }, throwsWith("has been donated"));
  EXPECT_THAT([&] { loaded.train(second, 0); },
              throwsWith("\"w\" has been donated"));
}

TEST(CClient, ADonatedWeightIsNotLost) {
  Loaded loaded(kTraining);
  BufferHandle weight = loaded.buffer("w", {10, 20}, {2});
  EXPECT_THAT([&] { loaded.train(weight, 1, /*numOutputs=*/0); },
              throwsWith("is not among the outputs"));
  EXPECT_THAT(gather(weight), ElementsAre(10, 20));
}

TEST(CClient, ReshardsABufferThatIsLaidOutOtherwise) {
  Loaded sharded(kSharded);
  BufferHandle replicated = Loaded(kTraining).buffer("w", {10, 20}, {2});
  BufferHandle updated = sharded.train(replicated, 0);
  EXPECT_THAT(floatsIn(lend(updated, 0)), ElementsAre(6));
  EXPECT_THAT(floatsIn(lend(updated, 1)), ElementsAre(14));
}

TEST(CClient, AViewOutlivesItsClient) {
  View view = lend(Loaded(kSharded).buffer("w", {10, 20}, {2}), 1);
  EXPECT_EQ(view->dl_tensor.device.device_type, kDLCPU);
  EXPECT_THAT(floatsIn(view), ElementsAre(20));
}

TEST(CClient, ImportsAnyStridesAndRefusesWhatDoesNotFit) {
  Loaded loaded(kTraining);
  std::array<double, 6> values{0, 1, 2, 3, 4, 5};
  std::array<int64_t, 2> shape{2, 2}, strides{-1, 3};
  DLTensor tensor{values.data(),     {kDLCPU, 0},  2,
                  {kDLFloat, 64, 1}, shape.data(), strides.data(),
                  2 * sizeof(double)};
  EXPECT_THAT(gather(loaded.buffer("x", &tensor)), ElementsAre(2, 5, 1, 4));

  auto create = [&] { loaded.buffer("x", &tensor); };
  EXPECT_THAT([&] { loaded.buffer("w", &tensor); },
              throwsWith("cannot take values of F64[2, 2]"));
  tensor.device = {kDLCUDA, 0};
  EXPECT_THAT(create, throwsWith("copy it to the host first"));
  tensor.dtype.code = kDLComplex;
  EXPECT_THAT(create, throwsWith("no element type"));
  tensor.dtype.code = kDLFloat;
  shape[0] = -1;
  EXPECT_THAT(create, throwsWith("invalid shape"));
}

TEST(CClient, ACallNamesWhatItLacks) {
  Loaded loaded(kTraining);
  DistOptRunArguments arguments{};
  EXPECT_THAT(messageOf(distoptExecutableRun(loaded.executable, &arguments)),
              HasSubstr(R"(no argument for "w")"));
  const char *input = "x";
  DistOptBuffer *output = nullptr;
  arguments = {.outputNames = &input, .outputs = &output, .numOutputs = 1};
  EXPECT_THAT(messageOf(distoptExecutableRun(loaded.executable, &arguments)),
              HasSubstr("is no output"));
}

TEST(CClient, ShapesAddNoGroupsToTheHostsCommunicator) {
  ThreadHost host(2);
  std::vector<BundleHandle> bundles;
  for (const char *shape : {"x:2x2", "x:4x2", "x:6x2"})
    bundles.push_back(compile(kTraining, shape));
  auto runRank = [&](int64_t rank) {
    DistOptCommunicator communicator = host.communicatorOf(rank);
    DistOptJob *job = nullptr;
    succeed(distoptJobOverCommunicator(&communicator, &job));
    SessionHandle home = start(bundles[0], job);
    for (size_t i = 0; i < 30; ++i)
      step(startBeside(bundles[i % 3], home, 0), Floats(4 * (1 + i % 3)));
  };
  std::future<void> second = std::async(std::launch::async, runRank, 1);
  runRank(0);
  second.get();
  // Each rank has the job's group for its meetings, and the client's over dp.
  EXPECT_EQ(host.groupsAdded, 4);
}

/// Returns why a session does not start under these options, or nothing.
std::string refusalOf(const void *options) {
  DistOptSession *session = nullptr;
  std::string message = messageOf(distoptSessionStart(
      compile(kTraining).get(), "cpu", nullptr,
      static_cast<const DistOptSessionOptions *>(options), &session));
  distoptSessionDestroy(session);
  return message;
}

TEST(CStructs, AnInitialiserNeedNotGiveTheSize) {
  // A graph is refused on the CPU, which shows that the last field is read.
  DistOptSessionOptions options{5, 0, 1};
  EXPECT_THAT(refusalOf(&options), HasSubstr("needs the cuda back end"));
  options = {-1};
  EXPECT_THAT(refusalOf(&options), HasSubstr("at least 0 seconds"));
  options = {600, 0, 0};
  EXPECT_EQ(refusalOf(&options), "");
}

TEST(CStructs, AnOlderCallersStructHasDefaultsForTheRest) {
  struct Grown {
    int first;
    size_t structSize;
    int64_t added;
  };
  Grown callers{1, 0, 2}, defaults{0, 0, 7};
  EXPECT_EQ(readSized(&callers, "options", defaults).added, 7);
  callers.structSize = offsetof(Grown, added);
  EXPECT_EQ(readSized(&callers, "options", defaults).first, 1);
  EXPECT_EQ(readSized(&callers, "options", defaults).added, 7);
  callers.structSize = sizeof callers;
  EXPECT_EQ(readSized(&callers, "options", defaults).added, 2);
}

TEST(CStructs, ALongerStructMaySetNoUnknownField) {
  struct {
    DistOptSessionOptions known;
    int64_t added;
  } longer{{.structSize = sizeof longer}, 0};
  EXPECT_EQ(refusalOf(&longer), "");
  longer.added = 1;
  EXPECT_THAT(refusalOf(&longer), HasSubstr("does not know"));
  longer.known.structSize = 600;
  EXPECT_THAT(refusalOf(&longer), HasSubstr("has a structSize of 600"));
}

} // namespace distopt::c_api_test
