#include "distopt/Runtime/Session.h"

#include "Checks.h"
#include "Crew.h"
#include "Executor.h"
#include "Loan.h"
#include "RankLists.h"
#include "Replicas.h"
#include "Tallies.h"
#include "TensorLoader.h"
#include "TensorTable.h"
#include "WholeTensors.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>

namespace distopt {

struct Session::Rank {
  RankResources resources;
  std::unique_ptr<Executor> executor;
  std::unique_ptr<TensorLoader> loader;
};

/// Ranks with different programs would hang, or silently mix their tensors.
static void requireOneBundle(Crew &crew, const Bundle &bundle) {
  std::vector<std::string> all = crew.gather("starting", [&](int64_t) {
    return concat("bundle ", std::hex, bundle.fingerprint(), std::dec, ", for ",
                  bundle.manifest.mesh.numRanks(), " ranks");
  });
  if (std::ranges::count(all, all.front()) == std::ssize(all))
    return;
  std::map<int64_t, std::string> byRank;
  for (const std::string &text : all)
    byRank.emplace(byRank.size(), text);
  throw Error("the ranks were started with different bundles, or compiled "
              "different models or plans, or for different kinds of CPU",
              notesByRank(byRank));
}

Session::Session(Bundle bundle, const std::string &backendName,
                 const SessionOptions &options)
    : Session(std::move(bundle), backendName, jobOf(backendName), options) {}

Session::Session(Bundle bundle, const std::string &backendName, Job &job,
                 const SessionOptions &options)
    : Session(
          std::move(bundle),
          [backendName, &job](const Bundle &own) {
            return createBackend(backendName, own, job);
          },
          job, options) {}

Session::Session(Bundle bundle, const BackendFactory &makeBackend, Job &job,
                 const SessionOptions &options)
    : loaded(std::move(bundle)), makeBackend(makeBackend), job(job),
      options(options) {
  start();
}

Session::Session(Bundle bundle, Session &lender, Purpose purpose)
    : loaded(std::move(bundle)), makeBackend(lender.makeBackend),
      job(lender.job), options(lender.options),
      loan(std::make_unique<Loan>(*this, lender.home(), purpose)) {
  start();
}

Session &Session::home() { return loan ? loan->lender : *this; }

static int64_t batchSizeOf(const Manifest &manifest) {
  for (const TensorInfo &tensor : manifest.tensors)
    if (tensor.hasRows)
      return tensor.layout.shape().front();
  return 1;
}

void Session::start() {
  if (loan)
    loan->lender.owner.require("session");
  rowsPerStep = batchSizeOf(manifest());
  table = std::make_unique<TensorTable>(manifest().tensors);
  int64_t numOwn = job.ownRanks(manifest().mesh.numRanks()).size;
  if (numOwn > kMaxRanks)
    throw Error(numOwn, " ranks are past the limit of ", kMaxRanks,
                " that one process runs");
  ranks.resize(numOwn);
  crew = std::make_unique<Crew>(manifest(), job, options);
  if (job.numProcesses() > 1)
    requireOneBundle(*crew, loaded);
  try {
    load();
  } catch (...) {
    close();
    throw;
  }
  if (loan)
    loan->begin();
}

void Session::load() {
  HostTensors constants;
  together("starting the back end", [&] {
    if (options.capturesStep)
      requireCapturable(manifest());
    constants = parseSafetensors(loaded.file(Bundle::kConstantsFile),
                                 Bundle::kConstantsFile);
    backend = makeBackend(loaded);
  });
  crew->onFailure([this] { backend->abort(); });
  crew->run("connecting to the others", [&](int64_t number) {
    ranks[number - ownRanks().offset].resources = backend->open(number);
  });
  crew->onFailure([this] {
    for (Rank &rank : ranks)
      rank.resources.communicator->abort();
  });
  crew->run("loading the program", [&](int64_t number) {
    Rank &rank = ranks[number - ownRanks().offset];
    rank.executor = std::make_unique<Executor>(
        manifest(), number, rank.resources, crew->journalOf(number),
        loan ? loan->lender.rankAt(number).executor.get() : nullptr);
    rank.executor->capturesStep = options.capturesStep;
    rank.loader = std::make_unique<TensorLoader>(
        manifest(), number, rank.resources, *rank.executor);
  });
  for (const TensorInfo &tensor : manifest().tensors)
    if (tensor.role == Role::Constant)
      write(tensor, constants[tensor.name].data);
}

Session::~Session() {
  if (owner.isThisOne()) {
    close();
    return;
  }
  // A forked child would wait for threads that it does not have.
  std::ignore = crew.release();
  std::ignore = backend.release();
  for (Rank &rank : ranks) {
    std::ignore = rank.executor.release();
    std::ignore = rank.resources.communicator.release();
    std::ignore = rank.resources.device.release();
  }
}

void Session::close() {
  crew->windDown([&](int64_t number) {
    Rank &rank = ranks[number - ownRanks().offset];
    rank.loader.reset();
    rank.executor.reset();
    rank.resources.communicator.reset();
    rank.resources.device.reset();
  });
}

const TensorInfo &Session::tensor(std::string_view name) const {
  return table->named(name);
}

Interval Session::ownRanks() const { return crew->ranks(); }

const Session::Rank &Session::rankAt(int64_t number) const {
  return ranks.at(number - ownRanks().offset);
}

std::vector<std::string>
Session::gather(std::string_view activity,
                const std::function<std::string(int64_t)> &work) {
  return crew->gather(activity, work);
}

void Session::together(std::string_view activity,
                       const std::function<void()> &work) {
  gather(activity, [&](int64_t rank) {
    if (rank == ownRanks().offset)
      work();
    return "";
  });
}

std::vector<std::string> Session::meet(std::string_view activity,
                                       std::string text) {
  std::vector<std::string> texts = gather(activity, [&](int64_t rank) {
    return rank == ownRanks().offset ? std::move(text) : "";
  });
  texts.resize(job.numProcesses());
  return texts;
}

void Session::write(const TensorInfo &tensor, std::span<const std::byte> data) {
  requireSize(tensor, data.size());
  write(tensor, TensorPieces::whole(tensor.type, tensor.layout.shape(), data));
}

void Session::writeRows(const TensorInfo &tensor, Interval rows,
                        std::span<const std::byte> data) {
  requireRows(tensor, rows, data.size());
  TensorPieces values{tensor.type};
  values.addRows(tensor.layout.shape(), rows, data);
  write(tensor, values);
}

void Session::write(const TensorInfo &tensor, const TensorPieces &values) {
  if (const TensorInfo *lent = loan ? loan->counterpartOf(tensor) : nullptr)
    return loan->lender.write(*lent, values);
  store(table->withCopies(tensor), values);
}

void Session::store(const std::vector<const TensorInfo *> &targets,
                    const TensorPieces &values) {
  std::string activity = "writing " + inQuotes(targets.front()->name);
  gather(activity, [&](int64_t rank) {
    for (const TensorInfo *target : targets)
      rankAt(rank).loader->requireValid(*target, values);
    return "";
  });
  table->noteWritten(targets);
  crew->run(activity, [&](int64_t rank) {
    for (const TensorInfo *target : targets)
      rankAt(rank).loader->supply(*target, values);
  });
}

std::vector<TensorShard> Session::blocksRead(const TensorInfo &tensor) const {
  std::vector<TensorShard> blocks;
  for (const TensorInfo *target : table->withCopies(tensor))
    for (const Rank &rank : ranks)
      if (std::optional<TensorShard> block = rank.loader->blockRead(*target))
        blocks.push_back(*block);
  return blocks;
}

void Session::initialize(std::vector<const TensorInfo *> tensors) {
  std::erase_if(tensors, [&](const TensorInfo *tensor) {
    return !table->takeIfUnset(*tensor);
  });
  reset(tensors);
}

void Session::reset(const std::vector<const TensorInfo *> &tensors) {
  if (tensors.empty())
    return;
  table->noteWritten(tensors);
  crew->run("drawing initial values", [&](int64_t rank) {
    for (const TensorInfo *tensor : tensors) {
      crew->journalOf(rank).enter({});
      rankAt(rank).loader->generate(
          *tensor, tensor->copyOf ? table->named(*tensor->copyOf) : *tensor);
    }
  });
}

std::string Session::download(const TensorInfo &tensor, int64_t rank) {
  crew->journalOf(rank).enter({});
  std::string bytes(manifest().bytesOf(tensor, rank), '\0');
  if (!bytes.empty())
    rankAt(rank).resources.device->download(
        reinterpret_cast<std::byte *>(bytes.data()),
        rankAt(rank).executor->blockOf(tensor), std::ssize(bytes));
  return bytes;
}

void Session::prepareToRead(const TensorInfo &tensor) {
  if (tensor.role == Role::Result && stepSeconds.empty())
    throw Error(inQuotes(tensor.name), " has no value before the first step");
  if (loan)
    loan->fetch();
  initialize({&tensor});
}

std::vector<std::string> Session::collect(const TensorInfo &tensor,
                                          bool withReplicas) {
  prepareToRead(tensor);
  Replicas replicas(manifest(), tensor);
  return gather("reading " + inQuotes(tensor.name), [&](int64_t rank) {
    bool isWanted = manifest().bytesOf(tensor, rank) > 0 &&
                    (withReplicas || rank == replicas.firstOf(rank));
    return isWanted ? download(tensor, rank) : "";
  });
}

void Session::read(const TensorInfo &tensor, std::span<std::byte> data) {
  requireSize(tensor, data.size());
  if (job.numProcesses() > 1 || !tensor.layout.partial.empty())
    return joinBlocks(tensor, manifest().meshOf(tensor),
                      collect(tensor, /*withReplicas=*/false), data);
  prepareToRead(tensor);
  Replicas replicas(manifest(), tensor);
  gather("reading " + inQuotes(tensor.name), [&](int64_t rank) {
    if (manifest().bytesOf(tensor, rank) > 0 && rank == replicas.firstOf(rank))
      rankAt(rank).loader->downloadInto(tensor, data);
    return "";
  });
}

HostTensor Session::read(const TensorInfo &tensor) {
  HostTensor host{tensor.type, tensor.layout.shape(),
                  std::vector<std::byte>(tensor.bytes())};
  read(tensor, host.data);
  return host;
}

bool Session::readAlone(const TensorInfo &tensor, std::span<std::byte> data) {
  requireSize(tensor, data.size());
  if (const TensorInfo *lent = loan ? loan->counterpartOf(tensor) : nullptr)
    return lent->type == tensor.type && loan->lender.readAlone(*lent, data);
  if (!isKept(tensor.role) || !table->hasValue(tensor))
    return false;
  if (job.numProcesses() == 1) {
    read(tensor, data);
    return true;
  }
  if (!tensor.layout.partial.empty() ||
      manifest().bytesOf(tensor, ownRanks().offset) != tensor.bytes())
    return false;
  if (!data.empty())
    crew->run("reading " + inQuotes(tensor.name), [&](int64_t rank) {
      rankAt(rank).loader->downloadInto(tensor, data);
    });
  return true;
}

std::optional<std::pair<int64_t, int64_t>>
Session::findUnequalReplicas(const TensorInfo &tensor) {
  std::vector<std::string> blocks = collect(tensor, /*withReplicas=*/true);
  Replicas replicas(manifest(), tensor);
  for (int64_t rank = 0; rank < std::ssize(blocks); ++rank)
    if (!blocks[rank].empty() && blocks[rank] != blocks[replicas.firstOf(rank)])
      return std::pair(replicas.firstOf(rank), rank);
  return std::nullopt;
}

void Session::step() {
  if (loan)
    loan->fetch();
  std::string activity = concat("running step ", stepsDone + 1);
  writeWaiver(*this);
  initialize(table->unsetTensors());
  crew->meet(activity);
  auto start = std::chrono::steady_clock::now();
  crew->run(activity, [&](int64_t rank) { rankAt(rank).executor->step(); });
  requireChecksPassed(*this, activity);
  ++stepsDone;
  rowsDone += rowsPerStep;
  table->noteStep();
  if (loan)
    loan->settle();
  // Shared now, so that one process alone can ask for the report.
  tallies = gather(activity, [&](int64_t rank) {
    const Executor &executor = *rankAt(rank).executor;
    return tallyOf(manifest(), rank, executor.traffic(), executor.bodyRuns());
  });
  stepSeconds.push_back(
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
          .count());
}

void Session::startTrace() {
  crew->meet("starting a trace");
  Instant origin = Instant::clock::now();
  for (Rank &rank : ranks)
    rank.executor->tracer.emplace(*rank.resources.device, origin);
}

std::string Session::takeTrace() {
  return toChromeTrace(gather("ending a trace", [&](int64_t rank) {
    std::optional<Tracer> &tracer = rankAt(rank).executor->tracer;
    if (!tracer)
      throw Error("no trace has been started");
    std::string events = tracer->toEvents(manifest(), rank);
    tracer.reset();
    return events;
  }));
}

Report Session::report() const {
  if (stepSeconds.empty())
    return Report::of(manifest());
  Report report = reportOf(manifest(), tallies);
  report.stepSeconds = stepSeconds;
  return report;
}

} // namespace distopt
