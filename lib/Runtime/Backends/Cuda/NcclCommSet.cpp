#include "NcclCommSet.h"

#include "Check.h"

#include <thread>

namespace distopt {

NcclCommSet::~NcclCommSet() {
  // A clean end waits for the queued work, which after a failure may never
  // finish.
  if (std::uncaught_exceptions() > 0)
    abort();
  try {
    for (; !comms.empty(); comms.pop_back()) {
      stop.throwIfRaised();
      await(comms.back(), ncclCommFinalize(comms.back()), "shut down");
      ncclCommDestroy(comms.back());
    }
  } catch (const std::exception &error) {
    stop.raise(error.what());
    abort();
  }
}

void NcclCommSet::await(ncclComm_t comm, ncclResult_t status,
                        std::string_view action) {
  while (status == ncclInProgress) {
    stop.throwIfRaised();
    std::this_thread::yield();
    check(ncclCommGetAsyncError(comm, &status), action);
  }
  check(status, action);
}

void NcclCommSet::join(const ncclUniqueId &id, int rank, int numRanks) {
  constexpr std::string_view kAction = "connect the ranks";
  std::scoped_lock lock(mutex);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t &world = comms.emplace_back();
  ncclResult_t status =
      ncclCommInitRankConfig(&world, numRanks, id, rank, &config);
  // Success here says only that the work has begun.
  await(world, status == ncclSuccess ? ncclInProgress : status, kAction);
}

int NcclCommSet::split(int color, int key) {
  constexpr std::string_view kAction = "create a group";
  std::scoped_lock lock(mutex);
  stop.throwIfRaised();
  ncclComm_t world = comms.at(kWorld);
  ncclComm_t &group = comms.emplace_back();
  // With no configuration of its own, the group is non-blocking like the world.
  await(world, ncclCommSplit(world, color, key, &group, nullptr), kAction);
  // One of NCCL's threads writes the handle.
  while (!std::atomic_ref(group).load())
    await(world, ncclInProgress, kAction);
  await(group, ncclInProgress, kAction);
  return static_cast<int>(comms.size()) - 1;
}

void NcclCommSet::checkHealth() {
  std::scoped_lock lock(mutex);
  stop.throwIfRaised();
  for (ncclComm_t comm : comms) {
    ncclResult_t status = ncclSuccess;
    check(ncclCommGetAsyncError(comm, &status), "report its state");
    check(status, "finish its work");
  }
}

void NcclCommSet::abort() {
  // The signal makes the rank's thread let go of the lock. The rest happens
  // here, because that thread may be stuck in a launch behind a collective.
  stop.raise("stopped, because a rank has failed");
  std::scoped_lock lock(mutex);
  // One communicator's work may be queued behind another's, and an abort waits
  // for the work to end, so they all go together.
  ncclGroupStart();
  for (ncclComm_t comm : comms)
    if (comm)
      ncclCommAbort(comm);
  ncclGroupEnd();
  comms.clear();
}

} // namespace distopt
