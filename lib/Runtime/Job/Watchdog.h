#ifndef DISTOPT_LIB_RUNTIME_JOB_WATCHDOG_H
#define DISTOPT_LIB_RUNTIME_JOB_WATCHDOG_H

#include "FailureReport.h"
#include "distopt/Runtime/Job/ClientOptions.h"
#include "distopt/Runtime/Job/Job.h"

#include <condition_variable>
#include <deque>
#include <functional>

namespace distopt {

/// Watches this process's ranks while they work, and stops the job when it
/// cannot go on.
///
/// A thread that is not stuck looks out for an error, a signal, a rank that
/// makes no progress, and a notice of any of these from another process. Each
/// process then tells all others where its rank is, so that all write the same
/// report, and a dead process shows by its silence.
///
/// Say that rank 2 of three is killed in a step. Rank 0 times out in an
/// all-reduce and sends its status. Rank 1 hears that, and sends its own. Both
/// wait three seconds for a third status, and report "no answer from rank 2".
class Watchdog {
public:
  Watchdog(Job &job, int64_t numRanks, const ClientOptions &options);

  FlightRecorder &recorderOf(int64_t rank) {
    return recorders.at(rank - own.offset);
  }
  /// Sets the function that frees the ranks that wait for others. Any thread
  /// may call that function.
  void onFailure(std::function<void()> abort) {
    this->abort = std::move(abort);
  }
  /// Returns the report of the failure, which is empty until there is one.
  const std::string &failure() const { return failureText; }

  /// Notes that all of this process's ranks are about to start an activity.
  void begin(std::string_view activity);
  /// Each rank's thread calls this when it has finished, or failed.
  void noteEnd(int64_t rank, std::optional<std::string> error);
  /// Returns when all ranks have finished, or have been told to stop.
  void supervise();

private:
  struct Alarm {
    int64_t rank = 0;
    RankStatus::Cause cause = RankStatus::Cause::None;
    std::string detail;
  };

  std::optional<std::string> signalToStop() const;
  /// Waits one tick, and returns whether all ranks have finished or one has
  /// failed. From then on, `firstError` does not change.
  bool endsWithinTick();
  /// Returns the reason to stop, or nothing when all ranks have finished.
  std::optional<Alarm> watch();
  void hearOthers();
  /// Exchanges statuses with the other processes, and returns the report.
  std::string collectStatuses(const Alarm &alarm);
  void stop();

  Job &job;
  ClientOptions options;
  int64_t numRanks;
  Interval own;
  std::deque<FlightRecorder> recorders;
  std::function<void()> abort = [] {};
  FailureReport report;
  std::string failureText;

  std::mutex mutex;
  std::condition_variable changed;
  int64_t working = 0;
  std::optional<Alarm> firstError;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_JOB_WATCHDOG_H
