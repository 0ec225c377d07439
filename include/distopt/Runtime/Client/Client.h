#ifndef DISTOPT_RUNTIME_CLIENT_CLIENT_H
#define DISTOPT_RUNTIME_CLIENT_CLIENT_H

#include "distopt/Program/Bundle.h"
#include "distopt/Runtime/Client/BackendNames.h"
#include "distopt/Runtime/Job/ClientOptions.h"

namespace distopt {

class FlightRecorder;
class GroupTable;
class RankThreads;

/// Owns what a job needs only once, however many programs it runs: the ranks'
/// threads and their watchdog, the devices, the communicators with their
/// groups, and the arenas. Buffers and executables share the ownership of their
/// client.
///
/// In a job of several processes, each has a client for its own rank. All make
/// the same calls in the same order on the client, its buffers and its
/// executables, unless a call is `const` and only describes them, or says that
/// it works alone. One thread at a time may use a client and its executables. A
/// forked child can only destroy them.
class Client {
public:
  /// Each rank is a thread, so one process cannot run as many as a cluster.
  static constexpr int64_t kMaxRanks = 1024;

  using BackendFactory = std::function<std::unique_ptr<Backend>()>;

  /// Starts the ranks' threads. `job` must outlive the client. `makeBackend`,
  /// if it is given, takes the place of `createBackend`.
  Client(std::string backendName, Job &job, int64_t numRanks,
         const ClientOptions &options = {}, BackendFactory makeBackend = {});
  Client(const Client &) = delete;
  Client &operator=(const Client &) = delete;
  ~Client();

  /// Opens the devices and connects them, unless they are connected already.
  /// The first executable does so, after it has checked that it suits the job.
  void connect();

  const std::string &backendName() const { return name; }
  const ClientOptions &options() const { return settings; }
  int64_t numRanks() const { return rankCount; }
  int64_t numProcesses() const { return job.numProcesses(); }
  /// Returns the ranks of this process.
  Interval ownRanks() const { return job.ownRanks(rankCount); }
  /// Returns whether this is the one process that prints and writes for all.
  bool leads() const { return ownRanks().offset == 0; }
  bool isInOwningProcess() const { return owner.isThisOne(); }

  /// Runs `work` on the thread of each of this process's ranks. `activity` is
  /// for messages, as in `saving a checkpoint`. If the work fails anywhere, the
  /// ranks are out of step for good: a process that is alone gets an `Error`,
  /// now and for all later work, and a job of several processes ends.
  void run(std::string_view activity,
           const std::function<void(int64_t rank)> &work);
  /// Runs work that needs no other rank, and gives every process all ranks'
  /// results. An `Error` on one rank is thrown in all processes, and leaves the
  /// client usable.
  std::vector<std::string>
  gather(std::string_view activity,
         const std::function<std::string(int64_t rank)> &work);
  /// Does the same, but runs `work` once in each process.
  void together(std::string_view activity, const std::function<void()> &work);
  /// Runs `work` on the thread of one of this process's ranks, with no other
  /// process taking part. An `Error` leaves the client usable.
  void runAlone(std::string_view activity, int64_t rank,
                const std::function<void()> &work);
  /// Runs `work`, which must not throw, on this process's ranks, even after a
  /// failure.
  void cleanUp(const std::function<void(int64_t rank)> &work);
  /// Returns every process's `text`, in order.
  std::vector<std::string> meet(std::string_view activity, std::string text);

  // Buffers and executables use the rest, once the client is connected.

  const Backend &backend() const { return *devices; }
  Device &deviceOf(int64_t rank) const;
  Communicator &communicatorOf(int64_t rank) const;
  FlightRecorder &recorderOf(int64_t rank) const;
  GroupTable &groups() { return *groupTable; }
  /// Returns a number that no earlier call has, and that all processes agree
  /// on.
  int64_t nextVersion() { return ++versions; }

  /// A step keeps nothing in its arena, so all programs of a rank share one,
  /// which is as large as the most demanding of them needs.
  void addArenaUser(const Manifest &manifest);
  void removeArenaUser(const Manifest &manifest);
  int64_t arenaBytesOf(int64_t rank) const;
  /// Returns the rank's arena, which it first replaces if its users now need
  /// another size. Only the rank's thread may call it.
  const DeviceMemory &fitArena(int64_t rank);

private:
  struct Rank {
    RankResources resources;
    DeviceMemory arena;
    int64_t arenaBytes = 0;
  };

  OwningProcess owner;
  std::string name;
  Job &job;
  int64_t rankCount;
  ClientOptions settings;
  BackendFactory makeBackend;
  std::unique_ptr<Backend> devices;
  std::vector<Rank> ranks;
  std::unique_ptr<RankThreads> threads;
  std::unique_ptr<GroupTable> groupTable;
  std::vector<const Manifest *> arenaUsers;
  int64_t versions = 0;
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_CLIENT_CLIENT_H
