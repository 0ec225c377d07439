#include "distopt/Runtime/Session.h"

#include "Executor.h"
#include "Initialization.h"
#include "Reduce.h"
#include "ThreadTeam.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>
#include <iomanip>
#include <mutex>

namespace distopt {

struct Session::Rank {
  int64_t number = 0;
  RankResources resources;
  std::unique_ptr<Executor> executor;
};

/// The rank that stands for all that hold the same block as `rank`.
static int64_t firstReplica(const Mesh &mesh, const TensorInfo &tensor,
                            int64_t rank) {
  Axes all;
  for (int index = 0; index < std::ssize(mesh.axes); ++index)
    all.push_back(mesh.axis(index));
  Coordinates first = mesh.firstOf(mesh.coordinatesOf(rank),
                                   subtract(all, tensor.layout.usedAxes()));
  return mesh.rankAt(mesh.moved(first, AxisKind::Stages, tensor.stages.at(0)));
}

static void requireSize(const TensorInfo &tensor, size_t bytes) {
  if (std::cmp_not_equal(bytes, tensor.bytes()))
    throw Error("tensor ", inQuotes(tensor.name), " has ", tensor.bytes(),
                " bytes, not ", bytes);
}

static void requireInBounds(const TensorInfo &tensor,
                            std::span<const std::byte> data) {
  if (!tensor.bound && tensor.type != DType::Bool)
    return;
  int64_t bound = tensor.bound.value_or(2);
  for (int64_t i = 0; i < std::ssize(data) / byteWidth(tensor.type); ++i) {
    double value = loadElement(tensor.type, data.data(), i);
    if ((value < 0 || value >= static_cast<double>(bound)) &&
        value != tensor.ignored)
      throw Error("element ", i, " of ", inQuotes(tensor.name), " is ",
                  std::fixed, std::setprecision(0), value,
                  ", which is out of range: it must be from 0 to ", bound - 1,
                  tensor.ignored ? concat(", or ", *tensor.ignored) : "");
  }
}

Session::Session(Bundle bundle, const std::string &backendName)
    : loaded(std::move(bundle)) {
  int64_t numRanks = manifest().mesh.numRanks();
  if (numRanks > kMaxRanks)
    throw Error(numRanks, " ranks are past the limit of ", kMaxRanks,
                " that one process runs");
  HostTensors constants = parseSafetensors(loaded.file(Bundle::kConstantsFile),
                                           Bundle::kConstantsFile);
  backend = createBackend(backendName, loaded);
  for (int64_t number = 0; number < numRanks; ++number)
    ranks.push_back({number, {}, nullptr});
  threads = std::make_unique<ThreadTeam>(numRanks, /*spin=*/false);
  try {
    onRanks([&](Rank &rank) { rank.resources = backend->open(rank.number); });
    onRanks([&](Rank &rank) {
      rank.executor = std::make_unique<Executor>(manifest(), rank.number,
                                                 *rank.resources.device,
                                                 *rank.resources.communicator);
    });
    for (const TensorInfo &tensor : manifest().tensors) {
      if (tensor.role == Role::Constant)
        write(tensor, constants[tensor.name].data);
      else if (tensor.role != Role::Result)
        unset.insert(&tensor);
    }
  } catch (...) {
    close();
    throw;
  }
}

Session::~Session() { close(); }

void Session::close() {
  auto release = [&](int number) {
    Rank &rank = ranks[number];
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
  if (const TensorInfo *found = manifest().findTensor(name))
    return *found;
  std::vector<std::string> names;
  for (const TensorInfo &each : manifest().tensors)
    names.push_back(each.name);
  throw Error("the program has no tensor ", inQuotes(name),
              suggest(name, names));
}

void Session::upload(
    const TensorInfo &tensor,
    const std::function<void(const TensorBlock &, std::byte *)> &fill) {
  const Mesh &mesh = manifest().meshOf(tensor);
  const Layout &layout = tensor.layout;
  onRanks([&](Rank &rank) {
    if (manifest().bytesOf(tensor, rank.number) == 0)
      return;
    Coordinates at = mesh.coordinatesOf(rank.number);
    TensorBlock block = TensorBlock::of(layout, mesh, at);
    std::vector<std::byte> staged(block.numElements() * byteWidth(tensor.type));
    // Of the pieces of a sum, the first has the value and the others zeros.
    if (layout.reduction != Reduction::Sum ||
        at == mesh.firstOf(at, layout.partial))
      fill(block, staged.data());
    rank.resources.device->upload(rank.executor->blockOf(tensor), staged.data(),
                                  std::ssize(staged));
  });
  unset.erase(&tensor);

  for (const TensorInfo &copy : manifest().tensors)
    if (copy.copyOf == tensor.name)
      upload(copy, [&](const TensorBlock &block, std::byte *staged) {
        std::vector<std::byte> original(block.numElements() *
                                        byteWidth(tensor.type));
        fill(block, original.data());
        for (int64_t i = 0; i < block.numElements(); ++i)
          storeElement(copy.type, staged, i,
                       loadElement(tensor.type, original.data(), i));
      });
}

void Session::write(const TensorInfo &tensor, std::span<const std::byte> data) {
  requireSize(tensor, data.size());
  requireInBounds(tensor, data);
  TensorBlock whole = TensorBlock::whole(tensor.layout.shape());
  upload(tensor, [&](const TensorBlock &block, std::byte *staged) {
    for (const StridedCopy &copy :
         block.copies(whole, block, byteWidth(tensor.type)))
      copy.run(staged, data.data());
  });
}

void Session::generateIfUnset(const TensorInfo &tensor) {
  if (unset.contains(&tensor) && tensor.copyOf)
    generateIfUnset(this->tensor(*tensor.copyOf));
  if (unset.contains(&tensor))
    upload(tensor, [&](const TensorBlock &block, std::byte *staged) {
      generateBlock(tensor, manifest().seed, block, staged);
    });
}

std::map<int64_t, std::vector<std::byte>>
Session::download(const TensorInfo &tensor, bool withReplicas) {
  if (tensor.role == Role::Result && stepSeconds.empty())
    throw Error(inQuotes(tensor.name), " has no value before the first step");
  generateIfUnset(tensor);
  const Mesh &mesh = manifest().meshOf(tensor);
  std::map<int64_t, std::vector<std::byte>> blocks;
  for (Rank &rank : ranks) {
    int64_t bytes = manifest().bytesOf(tensor, rank.number);
    if (bytes > 0 && (withReplicas ||
                      rank.number == firstReplica(mesh, tensor, rank.number)))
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
  const Mesh &mesh = manifest().meshOf(tensor);
  const Layout &layout = tensor.layout;
  TensorBlock whole = TensorBlock::whole(layout.shape());
  auto blocks = download(tensor, /*withReplicas=*/false);
  for (auto &[number, bytes] : blocks) {
    Coordinates at = mesh.coordinatesOf(number);
    if (at != mesh.firstOf(at, layout.partial))
      continue;
    TensorBlock block = TensorBlock::of(layout, mesh, at);
    std::vector<const std::byte *> pieces;
    for (const Coordinates &member : mesh.group(at, layout.partial))
      pieces.push_back(blocks.at(mesh.rankAt(member)).data());
    if (pieces.size() > 1)
      reduceArrays(tensor.type, layout.reduction, pieces,
                   {0, block.numElements()}, bytes.data());
    for (const StridedCopy &copy :
         block.copies(block, whole, byteWidth(tensor.type)))
      copy.run(data.data(), bytes.data());
  }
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
  for (const auto &[number, bytes] : blocks) {
    int64_t first = firstReplica(manifest().meshOf(tensor), tensor, number);
    if (bytes != blocks.at(first))
      return std::pair(first, number);
  }
  return std::nullopt;
}

void Session::step() {
  while (!unset.empty())
    generateIfUnset(**unset.begin());
  auto start = std::chrono::steady_clock::now();
  onRanks([](Rank &rank) { rank.executor->step(); });
  stepSeconds.push_back(
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
          .count());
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
