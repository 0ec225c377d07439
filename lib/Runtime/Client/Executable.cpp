#include "distopt/Runtime/Client/Executable.h"
#include "distopt/Program/Binding.h"

#include "Checks.h"
#include "GlobalTensors.h"
#include "GroupTable.h"
#include "TensorTable.h"
#include "distopt/Program/TensorNames.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"
#include "lib/Runtime/Executor/Executor.h"
#include "lib/Runtime/Job/RankLists.h"

#include <algorithm>
#include <set>

namespace distopt {

/// Ranks with different programs would hang, or silently mix their tensors.
static void requireOneBundle(Client &client, const Bundle &bundle) {
  std::vector<std::string> all = client.meet(
      "starting", concat("bundle ", std::hex, bundle.fingerprint(), std::dec,
                         ", for ", bundle.manifest.mesh.numRanks(), " ranks"));
  if (std::ranges::count(all, all.front()) == std::ssize(all))
    return;
  std::map<int64_t, std::string> byRank;
  for (const std::string &text : all)
    byRank.emplace(byRank.size(), text);
  throw Error("the ranks were started with different bundles, or compiled "
              "different models or plans, or for different kinds of CPU",
              notesByRank(byRank));
}

Executable::Executable(std::shared_ptr<Client> client,
                       std::shared_ptr<const Bundle> bundle,
                       const TensorFilter &willAllocate)
    : owner(std::move(client)), loaded(std::move(bundle)),
      table(std::make_unique<TensorTable>(manifest().tensors)),
      internal(manifest().tensors.size()), executors(owner->ownRanks().size) {
  requireBound(manifest());
  for (const TensorInfo &tensor : manifest().tensors)
    specs.push_back(std::make_shared<BufferSpec>(manifest(), tensor));
  if (owner->numProcesses() > 1)
    requireOneBundle(*owner, *loaded);
  owner->together("checking the program", [&] { requireSuitsClient(); });
  owner->connect();
  try {
    load(willAllocate);
  } catch (...) {
    unload();
    throw;
  }
}

Executable::~Executable() {
  if (owner->isInOwningProcess()) {
    unload();
    return;
  }
  // A forked child has neither the ranks' threads nor their devices.
  std::ignore = kernels.release();
  for (std::unique_ptr<Executor> &executor : executors)
    std::ignore = executor.release();
}

bool Executable::isInternal(const TensorInfo &tensor) {
  return tensor.role == Role::Constant || tensor.check ||
         tensor.name == kWaiverName;
}

void Executable::requireSuitsClient() const {
  if (owner->options().capturesStep)
    requireCapturable(manifest());
  if (targetOf(owner->backendName()) != manifest().target)
    throw Error("the bundle was compiled for ", manifest().target,
                ", so it cannot run on the ", owner->backendName(),
                " back end");
  if (manifest().mesh.numRanks() != owner->numRanks())
    throw Error("the program has ", manifest().mesh.numRanks(),
                " ranks, but the client has ", owner->numRanks());
}

void Executable::load(const TensorFilter &willAllocate) {
  constexpr std::string_view kActivity = "loading the program";
  auto footprintOf = [&](int64_t rank) {
    const Program &program =
        manifest().programAt(manifest().mesh.coordinatesOf(rank));
    Footprint added{.temporaries = std::max<int64_t>(
                        program.arenaBytes - owner->arenaBytesOf(rank), 0)};
    for (const TensorInfo &tensor : manifest().tensors)
      if (isInternal(tensor) || (willAllocate && willAllocate(tensor)))
        addTimes(tensor.offloaded ? added.offloaded : added.tensors,
                 manifest().bytesOf(tensor, rank));
    return added;
  };
  HostTensors constants;
  owner->together(kActivity, [&] {
    constants = parseSafetensors(loaded->file(Bundle::kConstantsFile),
                                 Bundle::kConstantsFile);
    kernels = owner->backend().load(*loaded);
  });

  // Groups come first, so that the memory that NCCL takes is not counted as
  // free.
  std::vector<const GroupTable::Numbers *> groups;
  for (const Axes &axes : manifest().groups)
    groups.push_back(&owner->groups().ofCollective(manifest().mesh, axes));
  owner->together(kActivity,
                  [&] { owner->backend().requireRoom(footprintOf); });
  int64_t firstRank = owner->ownRanks().offset;
  owner->addArenaUser(manifest());
  usesArena = true;
  owner->gather(kActivity, [&](int64_t rank) {
    executors[rank - firstRank] = std::make_unique<Executor>(
        manifest(), rank, *kernels, owner->deviceOf(rank),
        owner->communicatorOf(rank), owner->recorderOf(rank));
    owner->fitArena(rank);
    return "";
  });
  owner->run(kActivity, [&](int64_t rank) {
    std::vector<int> numbers;
    for (const GroupTable::Numbers *group : groups)
      numbers.push_back(group->at(rank - firstRank));
    executorOf(rank).connect(std::move(numbers));
  });

  std::vector<const TensorInfo *> own;
  for (const TensorInfo &tensor : manifest().tensors)
    if (isInternal(tensor))
      own.push_back(&tensor);
  for (size_t i = 0; Buffer &buffer : allocate(own)) {
    const TensorInfo &tensor = *own[i++];
    internalBuffer(tensor) = std::move(buffer);
    if (tensor.role != Role::Constant)
      continue;
    const std::vector<std::byte> &data = constants[tensor.name].data;
    requireSize(tensor, data.size());
    Buffer::write({&internalBuffer(tensor)},
                  HostShards::global(tensor.type, tensor.layout.shape(), data));
  }
}

void Executable::unload() {
  if (!usesArena)
    return;
  owner->removeArenaUser(manifest());
  owner->cleanUp([&](int64_t rank) {
    executors[rank - owner->ownRanks().offset].reset();
    try {
      owner->deviceOf(rank).finishPreparing();
      owner->fitArena(rank);
    } catch (const Error &) {
      // The next step allocates the smaller arena, or reports why it cannot.
      return;
    }
  });
}

Executor &Executable::executorOf(int64_t rank) const {
  return *executors.at(rank - owner->ownRanks().offset);
}

std::vector<Buffer>
Executable::allocate(const std::vector<const TensorInfo *> &wanted) {
  std::vector<Buffer::Spec> chosen;
  for (const TensorInfo *tensor : wanted)
    chosen.push_back(specs.at(numberOf(*tensor)));
  return Buffer::allocate(owner, chosen);
}

void Executable::initialize(const std::vector<Buffer *> &buffers) {
  // A copy is drawn as its original is, so the two start with the same values.
  std::vector<std::pair<Buffer *, const TensorInfo *>> targets;
  for (Buffer *buffer : buffers) {
    const TensorInfo &tensor = buffer->tensor();
    targets.emplace_back(buffer, tensor.copyOf ? &table->named(*tensor.copyOf)
                                               : &tensor);
  }
  Buffer::generate(targets, manifest().seed);
}

bool Executable::bind(const std::vector<Buffer *> &buffers,
                      std::string_view activity) {
  std::vector<std::string> moves = owner->gather(activity, [&](int64_t rank) {
    Executor &executor = executorOf(rank);
    executor.bindArena(owner->fitArena(rank));
    for (size_t i = 0; i < buffers.size(); ++i)
      executor.bindTensor(i, buffers[i]->acquire(rank, manifest().tensors[i]));
    return executor.hasMoved() ? "moved" : "";
  });
  return std::ranges::count(moves, "") != std::ssize(moves);
}

void Executable::run(std::vector<Buffer *> buffers, std::string_view activity,
                     bool waivesChecks) {
  if (const TensorInfo *waiver = table->find(kWaiverName)) {
    requireSize(*waiver, sizeof waivesChecks);
    Buffer::write(
        {&internalBuffer(*waiver)},
        HostShards::global(waiver->type, waiver->layout.shape(),
                           std::as_bytes(std::span(&waivesChecks, 1))));
  }
  for (const TensorInfo &tensor : manifest().tensors) {
    Buffer *&buffer = buffers.at(numberOf(tensor));
    if (isInternal(tensor))
      buffer = &internalBuffer(tensor);
    if (!buffer || &buffer->client() != owner.get() ||
        !specs[numberOf(tensor)]->accepts(buffer->spec()) ||
        (tensor.role != Role::Result && !buffer->hasValue()))
      throw Error("the step needs a buffer with the value of ",
                  inQuotes(tensor.name), ", laid out as the program has it");
  }

  // NCCL wants all ranks to launch graphs that were captured together, so a
  // move on one rank makes all capture anew.
  bool hasMoved = bind(buffers, activity);
  if (owner->options().capturesStep) {
    owner->run(activity,
               [&](int64_t rank) { executorOf(rank).prepareGraph(!hasMoved); });
    // A graph takes memory, and an allocation can wait for a peer's collective.
    owner->meet(activity, "");
  }
  for (const TensorInfo &tensor : manifest().tensors)
    if (tensor.written || tensor.role == Role::Result)
      buffers[numberOf(tensor)]->noteWritten();
  auto start = std::chrono::steady_clock::now();
  owner->run(activity, [&](int64_t rank) { executorOf(rank).step(); });
  if (!waivesChecks)
    requireChecksPassed(*this, activity);
  // The ranks share their stats now, so that one process alone can report.
  stats = owner->gather(activity, [&](int64_t rank) {
    return executorOf(rank).stats().toText(manifest(), rank);
  });
  stepSeconds.push_back(
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
          .count());
}

std::vector<Buffer> Executable::call(const std::vector<Argument> &arguments) {
  std::vector<Buffer> outputs(specs.size());
  std::vector<Buffer *> buffers(specs.size());
  std::set<Buffer *> donated;
  for (auto [tensor, buffer, isDonated] : arguments) {
    size_t number = numberOf(*tensor);
    if (isInternal(*tensor))
      throw Error(inQuotes(tensor->name),
                  " is the program's own, and no argument");
    if (buffers[number])
      throw Error(inQuotes(tensor->name), " is given twice");
    if (isDonated && !donated.insert(buffer).second)
      throw Error("the buffer for ", inQuotes(tensor->name),
                  " is donated twice");
    buffers[number] = &outputs[number];
    if (&buffer->client() != owner.get() ||
        !specs[number]->accepts(buffer->spec())) {
      outputs[number] = std::move(allocate({tensor}).front());
      outputs[number].copyFrom(*buffer);
    } else if (isDonated) {
      // A failed check then leaves the caller its buffer.
      buffers[number] = buffer;
    } else {
      outputs[number] = *buffer;
    }
  }
  std::vector<const TensorInfo *> results;
  for (const TensorInfo &tensor : manifest().tensors) {
    if (isInternal(tensor) || buffers[numberOf(tensor)])
      continue;
    if (tensor.role != Role::Result)
      throw Error("the call has no argument for ", inQuotes(tensor.name),
                  "\nnote: a buffer that is made without values has the "
                  "tensor's initial ones");
    results.push_back(&tensor);
  }
  for (size_t i = 0; Buffer &result : allocate(results)) {
    size_t number = numberOf(*results[i++]);
    buffers[number] = &(outputs[number] = std::move(result));
  }

  run(buffers, concat("running step ", stepSeconds.size() + 1));
  for (const TensorInfo &tensor : manifest().tensors) {
    size_t number = numberOf(tensor);
    Buffer output;
    if (isOutput(tensor))
      output = buffers[number]->viewedAs(specs[number]);
    outputs[number] = std::move(output);
  }
  for (Buffer *buffer : donated)
    *buffer = {};
  return outputs;
}

Report Executable::report() const {
  if (!hasRun())
    return Report::of(manifest());
  Report report = StepStats::reportOf(manifest(), stats);
  report.stepSeconds = stepSeconds;
  return report;
}

void Executable::startTrace() {
  owner->meet("starting a trace", "");
  Instant origin = Instant::clock::now();
  Interval own = owner->ownRanks();
  for (int64_t rank = own.offset; rank < own.end(); ++rank)
    executorOf(rank).tracer.emplace(owner->deviceOf(rank), origin);
}

std::string Executable::takeTrace() {
  return toChromeTrace(owner->gather("ending a trace", [&](int64_t rank) {
    std::optional<Tracer> &tracer = executorOf(rank).tracer;
    if (!tracer)
      throw Error("no trace has been started");
    std::string events = tracer->toEvents(manifest(), rank);
    tracer.reset();
    return events;
  }));
}

} // namespace distopt
