#include "distopt/Runtime/Client/Client.h"

#include "GroupTable.h"
#include "distopt/Support/Error.h"
#include "lib/Runtime/Job/RankThreads.h"

#include <algorithm>

namespace distopt {

Client::Client(std::string backendName, Job &job, int64_t numRanks,
               const ClientOptions &options, BackendFactory makeBackend)
    : name(std::move(backendName)), job(job), rankCount(numRanks),
      settings(options), makeBackend(std::move(makeBackend)) {
  if (numRanks < 1)
    throw Error("a client needs at least one rank, not ", numRanks);
  if (ownRanks().size > kMaxRanks)
    throw Error(ownRanks().size, " ranks are past the limit of ", kMaxRanks,
                " that one process runs");
  ranks.resize(ownRanks().size);
  threads = std::make_unique<RankThreads>(job, numRanks, options);
  groupTable = std::make_unique<GroupTable>(*this);
}

Client::~Client() {
  if (isInOwningProcess()) {
    cleanUp([&](int64_t number) {
      Rank &rank = ranks[number - ownRanks().offset];
      rank.resources.communicator.reset();
      rank.resources.device.reset();
      // Freeing memory waits for the communicators' work, so it comes last.
      rank.arena.reset();
    });
    return;
  }
  // A forked child would wait for threads that it does not have.
  std::ignore = threads.release();
  std::ignore = devices.release();
  for (Rank &rank : ranks) {
    std::ignore = rank.resources.communicator.release();
    std::ignore = rank.resources.device.release();
  }
}

void Client::connect() {
  if (devices)
    return;
  std::unique_ptr<Backend> created;
  together("starting the back end", [&] {
    created = makeBackend ? makeBackend() : createBackend(name, job, rankCount);
  });
  devices = std::move(created);
  threads->watchdog.onFailure([this] { devices->abort(); });
  run("connecting to the others", [&](int64_t rank) {
    ranks[rank - ownRanks().offset].resources = devices->open(rank);
    recorderOf(rank).attach(deviceOf(rank));
  });
  threads->watchdog.onFailure([this] {
    for (Rank &rank : ranks)
      rank.resources.communicator->abort();
  });
}

void Client::run(std::string_view activity,
                 const std::function<void(int64_t)> &work) {
  threads->run(activity, work);
}

std::vector<std::string>
Client::gather(std::string_view activity,
               const std::function<std::string(int64_t)> &work) {
  return threads->gather(activity, work);
}

void Client::together(std::string_view activity,
                      const std::function<void()> &work) {
  gather(activity, [&](int64_t rank) {
    if (rank == ownRanks().offset)
      work();
    return "";
  });
}

void Client::runAlone(std::string_view activity, int64_t rank,
                      const std::function<void()> &work) {
  std::optional<std::string> failure;
  run(activity, [&](int64_t each) {
    try {
      if (each == rank)
        work();
    } catch (const Error &error) {
      failure = error.what();
    }
  });
  if (failure)
    throw Error(*failure);
}

void Client::cleanUp(const std::function<void(int64_t)> &work) {
  threads->cleanUp(work);
}

std::vector<std::string> Client::meet(std::string_view activity,
                                      std::string text) {
  std::vector<std::string> texts = gather(activity, [&](int64_t rank) {
    return rank == ownRanks().offset ? std::move(text) : "";
  });
  texts.resize(numProcesses());
  return texts;
}

Device &Client::deviceOf(int64_t rank) const {
  return *ranks.at(rank - ownRanks().offset).resources.device;
}

Communicator &Client::communicatorOf(int64_t rank) const {
  return *ranks.at(rank - ownRanks().offset).resources.communicator;
}

FlightRecorder &Client::recorderOf(int64_t rank) const {
  return threads->watchdog.recorderOf(rank);
}

void Client::addArenaUser(const Manifest &manifest) {
  arenaUsers.push_back(&manifest);
}

void Client::removeArenaUser(const Manifest &manifest) {
  if (auto user = std::ranges::find(arenaUsers, &manifest);
      user != arenaUsers.end())
    arenaUsers.erase(user);
}

int64_t Client::arenaBytesOf(int64_t rank) const {
  int64_t most = 0;
  for (const Manifest *user : arenaUsers)
    most = std::max(most,
                    user->programAt(user->mesh.coordinatesOf(rank)).arenaBytes);
  return most;
}

const DeviceMemory &Client::fitArena(int64_t number) {
  Rank &rank = ranks.at(number - ownRanks().offset);
  int64_t bytes = arenaBytesOf(number);
  // The old arena goes first, so that the two never need room together.
  if (bytes != rank.arenaBytes || arenaUsers.empty())
    rank.arena.reset();
  if (!rank.arena && !arenaUsers.empty()) {
    rank.arena = rank.resources.device->allocate(bytes);
    rank.arenaBytes = bytes;
  }
  return rank.arena;
}

} // namespace distopt
