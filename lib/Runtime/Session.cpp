#include "distopt/Runtime/Session.h"

#include "Executor.h"
#include "Replicas.h"
#include "TensorLoader.h"
#include "TensorTable.h"
#include "ThreadTeam.h"
#include "WholeTensors.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>
#include <mutex>

namespace distopt {

struct Session::Rank {
  int64_t number = 0;
  RankResources resources;
  std::unique_ptr<Executor> executor;
  std::unique_ptr<TensorLoader> loader;
};

Session::Session(Bundle bundle, const std::string &backendName)
    : Session(std::move(bundle), [&](const Bundle &own) {
        return createBackend(backendName, own);
      }) {}

Session::Session(Bundle bundle, const BackendFactory &makeBackend)
    : loaded(std::move(bundle)),
      table(std::make_unique<TensorTable>(manifest().tensors)) {
  int64_t numRanks = manifest().mesh.numRanks();
  if (numRanks > kMaxRanks)
    throw Error(numRanks, " ranks are past the limit of ", kMaxRanks,
                " that one process runs");
  HostTensors constants = parseSafetensors(loaded.file(Bundle::kConstantsFile),
                                           Bundle::kConstantsFile);
  backend = makeBackend(loaded);
  for (int64_t number = 0; number < numRanks; ++number)
    ranks.push_back({number});
  threads = std::make_unique<ThreadTeam>(numRanks, /*spin=*/false);
  try {
    onRanks([&](Rank &rank) { rank.resources = backend->open(rank.number); });
    onRanks([&](Rank &rank) {
      rank.executor = std::make_unique<Executor>(manifest(), rank.number,
                                                 *rank.resources.device,
                                                 *rank.resources.communicator);
      rank.loader = std::make_unique<TensorLoader>(
          manifest(), rank.number, rank.resources, *rank.executor);
    });
    for (const TensorInfo &tensor : manifest().tensors)
      if (tensor.role == Role::Constant)
        write(tensor, constants[tensor.name].data);
  } catch (...) {
    close();
    throw;
  }
}

Session::~Session() { close(); }

void Session::close() {
  auto release = [&](int number) {
    Rank &rank = ranks[number];
    rank.loader.reset();
    rank.executor.reset();
    rank.resources.communicator.reset();
    rank.resources.device.reset();
  };
  threads->start(release);
  threads->finish();
}

void Session::onRanks(const std::function<void(Rank &)> &work) {
  if (failure)
    throw Error("the ranks have stopped after an earlier failure: ", *failure);
  // Taken ahead, since the first job is the one that makes them.
  std::vector<Communicator *> communicators;
  for (Rank &rank : ranks)
    if (rank.resources.communicator)
      communicators.push_back(rank.resources.communicator.get());

  std::once_flag first;
  auto guarded = [&](int number) {
    try {
      work(ranks[number]);
    } catch (const std::exception &error) {
      std::call_once(first, [&] {
        failure = concat("rank ", number, ": ", error.what());
        for (Communicator *communicator : communicators)
          communicator->abort();
      });
    }
  };
  threads->start(guarded);
  threads->finish();
  if (failure)
    throw Error(*failure);
}

const TensorInfo &Session::tensor(std::string_view name) const {
  return table->named(name);
}

void Session::write(const TensorInfo &tensor, std::span<const std::byte> data) {
  requireSize(tensor, data.size());
  requireInBounds(tensor, data);
  std::vector<const TensorInfo *> targets = table->noteWritten(tensor);
  onRanks([&](Rank &rank) {
    for (const TensorInfo *target : targets)
      rank.loader->supply(*target, tensor, data);
  });
}

void Session::generate(const std::vector<const TensorInfo *> &tensors) {
  if (tensors.empty())
    return;
  onRanks([&](Rank &rank) {
    for (const TensorInfo *tensor : tensors)
      rank.loader->generate(
          *tensor, tensor->copyOf ? table->named(*tensor->copyOf) : *tensor);
  });
}

std::map<int64_t, std::vector<std::byte>>
Session::download(const TensorInfo &tensor, bool withReplicas) {
  if (tensor.role == Role::Result && stepSeconds.empty())
    throw Error(inQuotes(tensor.name), " has no value before the first step");
  if (table->takeIfUnset(tensor))
    generate({&tensor});
  Replicas replicas(manifest(), tensor);
  std::map<int64_t, std::vector<std::byte>> blocks;
  for (Rank &rank : ranks) {
    int64_t bytes = manifest().bytesOf(tensor, rank.number);
    if (bytes > 0 &&
        (withReplicas || rank.number == replicas.firstOf(rank.number)))
      blocks[rank.number].resize(bytes);
  }
  onRanks([&](Rank &rank) {
    if (auto found = blocks.find(rank.number); found != blocks.end())
      rank.resources.device->download(found->second.data(),
                                      rank.executor->blockOf(tensor),
                                      std::ssize(found->second));
  });
  return blocks;
}

void Session::read(const TensorInfo &tensor, std::span<std::byte> data) {
  requireSize(tensor, data.size());
  joinBlocks(tensor, manifest().meshOf(tensor),
             download(tensor, /*withReplicas=*/false), data);
}

HostTensor Session::read(const TensorInfo &tensor) {
  HostTensor host{tensor.type, tensor.layout.shape(),
                  std::vector<std::byte>(tensor.bytes())};
  read(tensor, host.data);
  return host;
}

std::optional<std::pair<int64_t, int64_t>>
Session::findUnequalReplicas(const TensorInfo &tensor) {
  auto blocks = download(tensor, /*withReplicas=*/true);
  Replicas replicas(manifest(), tensor);
  for (const auto &[number, bytes] : blocks) {
    int64_t first = replicas.firstOf(number);
    if (bytes != blocks.at(first))
      return std::pair(first, number);
  }
  return std::nullopt;
}

void Session::step() {
  generate(table->takeUnset());
  auto start = std::chrono::steady_clock::now();
  onRanks([](Rank &rank) { rank.executor->step(); });
  stepSeconds.push_back(
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
          .count());
}

void Session::startTrace() {
  for (Rank &rank : ranks)
    rank.executor->tracer.emplace(*rank.resources.device);
}

std::string Session::takeTrace() {
  std::vector<const Tracer *> tracers;
  for (const Rank &rank : ranks) {
    const std::optional<Tracer> &tracer = rank.executor->tracer;
    if (!tracer)
      throw Error("no trace has been started");
    tracers.push_back(&*tracer);
  }
  std::string text = toChromeTrace(manifest(), tracers);
  for (Rank &rank : ranks)
    rank.executor->tracer.reset();
  return text;
}

Report Session::report() const {
  if (stepSeconds.empty())
    return Report::of(manifest());
  Traffic measured;
  std::vector<BodyRuns> runs;
  for (const Rank &rank : ranks) {
    measured.add(rank.executor->traffic());
    runs.push_back(rank.executor->bodyRuns());
  }
  // Where the data decides nothing, ranks that share a program count as one.
  if (std::ranges::all_of(runs,
                          [](const BodyRuns &own) { return own.empty(); }))
    runs.clear();
  Report report = Report::of(manifest(), runs);
  report.measuredCommBytes = measured.bytes();
  report.stepSeconds = stepSeconds;
  return report;
}

} // namespace distopt
