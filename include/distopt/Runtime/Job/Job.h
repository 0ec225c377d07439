#ifndef DISTOPT_RUNTIME_JOB_JOB_H
#define DISTOPT_RUNTIME_JOB_JOB_H

#include "distopt/Runtime/Device/Communicator.h"
#include "distopt/Support/OwningProcess.h"

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

namespace distopt {

/// The processes that run a bundle together. Either one process runs all ranks,
/// or each runs the rank that has its own number.
class Job {
public:
  virtual ~Job() = default;

  /// Returns the job of this process alone.
  static Job &solo();
  /// Returns the job of the processes that `mpirun` or `srun` started. The
  /// first call starts MPI, unless the host has.
  static Job &overMpi();
  /// Returns a job of the members of the `MPI_Comm` at `comm`. All of them call
  /// it, and all destroy the job together.
  static std::unique_ptr<Job> overMpi(const void *comm);
  /// Returns how many processes a launcher has started, or 1 without a
  /// launcher.
  static int64_t launchedProcesses();

  virtual int64_t process() const = 0;
  virtual int64_t numProcesses() const = 0;
  /// Returns the processes on this machine, in ascending order.
  virtual std::vector<int64_t> neighbours() const = 0;
  /// Returns which of `numRanks` ranks this process runs.
  Interval ownRanks(int64_t numRanks) const {
    return numProcesses() == 1 ? Interval{0, numRanks} : Interval{process(), 1};
  }
  /// Returns the ranks that all processes on this machine run.
  std::vector<int64_t> ranksOnThisMachine(int64_t numRanks) const;

  /// Throws in a forked child, unless the job is `solo`, which has no state.
  void requireUsable() const;

  /// Returns every process's `text`, in order. All must name the same `call`,
  /// as in "saving a checkpoint". If they do not, all get an `Error` that says
  /// who does what, so that a process that strays or exits leaves nobody
  /// waiting.
  std::vector<std::string> meet(std::string_view call, std::string text = {});

  /// The last byte of a text that brings the result of some work to a meeting.
  static constexpr char kSucceeded = '+', kFailed = '-';

  /// Asks the other processes to come to the meeting that this one goes to
  /// next. A host polls `isSummoned` while it is idle, and neither call blocks.
  void summonOthers();
  bool isSummoned();

  struct Notice {
    int64_t sender = 0;
    std::string text;
  };
  /// `tellOthers` and `hear` never block, and work while another thread is
  /// stuck in a call.
  virtual void tellOthers(const std::string &text) = 0;
  std::optional<Notice> hear();
  /// Without notices, a process knows only of its own failure.
  virtual bool carriesNotices() const { return true; }

  /// A job of several processes cannot go on after one has failed. `announce`
  /// tells the user why, and `terminate` ends all processes, or else makes
  /// their blocked calls fail.
  virtual void announce(const std::string &message) = 0;
  virtual void terminate() = 0;

  /// Connects the processes' host memory. All of them call it.
  virtual std::unique_ptr<Communicator> connect() = 0;

protected:
  virtual std::vector<std::string> allGather(std::string text) = 0;
  /// Returns the next notice that has arrived, which may be a summons.
  virtual std::optional<Notice> listen() = 0;
  /// Returns when all processes have called it.
  void leave();

  OwningProcess owner;

private:
  void sortNotices();

  /// All processes go to the same meetings, so a count names one.
  std::atomic<int64_t> numMeetings = 0;
  std::atomic<bool> hasLeft = false;
  std::mutex noticesMutex;
  int64_t summonedTo = -1;
  std::deque<Notice> unheard;
};

} // namespace distopt

/// The entry point of `libdistopt-mpi.so`. `comm` points to an `MPI_Comm`, or
/// is null for all processes. It throws `Error`.
extern "C" distopt::Job *distoptMpiJob(const void *comm = nullptr);

#endif // DISTOPT_RUNTIME_JOB_JOB_H
