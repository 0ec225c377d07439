#ifndef DISTOPT_LIB_RUNTIME_CREW_H
#define DISTOPT_LIB_RUNTIME_CREW_H

#include "ThreadTeam.h"
#include "Verdict.h"
#include "distopt/Runtime/Job.h"
#include "distopt/Runtime/SessionOptions.h"

#include <condition_variable>
#include <deque>
#include <functional>

namespace distopt {

/// The threads of this process's ranks, and the watch over them.
///
/// While the ranks work, another thread looks out for a failure, a signal,
/// a rank that no longer gets on, and word of any of these from another
/// process. Each process then tells all others where its rank is, so that all
/// reach the same verdict, and a dead one shows by its silence.
class Crew {
public:
  Crew(const Manifest &manifest, Job &job, const SessionOptions &options);

  /// This process's.
  Interval ranks() const { return own; }
  Journal &journalOf(int64_t rank) { return journals.at(rank - own.offset); }
  /// `abort` frees ranks that wait for others. Any thread may call it.
  void onFailure(std::function<void()> abort) {
    this->abort = std::move(abort);
  }

  /// From now on, a failure of either stops the work of both.
  void failWith(const Crew &other) { failure = other.failure; }

  /// Runs `work` on the thread of each of this process's ranks. If it fails
  /// anywhere, the ranks are out of step for good: a process that is alone gets
  /// an `Error`, now and for all later work, and a job of several ends.
  void run(std::string_view activity, const std::function<void(int64_t)> &work);

  /// The same for work that needs no other rank, and gives all ranks' results.
  /// An `Error` on any is thrown in every process, and does no harm.
  std::vector<std::string>
  gather(std::string_view activity,
         const std::function<std::string(int64_t)> &work);
  /// Returns when all processes have come to the same activity.
  void meet(std::string_view activity);

  /// Runs `work`, which does not throw, even after a failure.
  void windDown(const std::function<void(int64_t)> &work);

private:
  struct Alarm {
    int64_t rank = 0;
    Testimony::Cause cause = Testimony::Cause::None;
    std::string detail;
  };

  std::optional<std::string> signalToStop() const;
  /// Whether all ranks finish, or one fails. Then `firstError` no longer
  /// changes.
  bool endsWithinTick();
  /// Returns nothing when all ranks have finished.
  std::optional<Alarm> watch();
  void hearOthers();
  std::string callTheRoll(const Alarm &alarm);
  void stop(const std::string &verdict);

  OwningProcess owner;
  Job &job;
  SessionOptions options;
  int64_t numRanks;
  Interval own;
  std::deque<Journal> journals;
  ThreadTeam threads;
  std::function<void()> abort = [] {};
  std::map<int64_t, Testimony> testimonies;
  /// Empty until there is one.
  std::shared_ptr<std::string> failure = std::make_shared<std::string>();

  std::mutex mutex;
  std::condition_variable changed;
  int64_t working = 0;
  std::optional<Alarm> firstError;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CREW_H
