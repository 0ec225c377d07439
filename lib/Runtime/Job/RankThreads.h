#ifndef DISTOPT_LIB_RUNTIME_JOB_RANKTHREADS_H
#define DISTOPT_LIB_RUNTIME_JOB_RANKTHREADS_H

#include "Watchdog.h"
#include "lib/Runtime/Device/ThreadTeam.h"

namespace distopt {

/// A thread for each of this process's ranks, under a watchdog. `Client`
/// describes the ways of giving them work.
class RankThreads {
public:
  RankThreads(Job &job, int64_t numRanks, const ClientOptions &options);

  Interval ownRanks() const { return own; }

  void run(std::string_view activity, const std::function<void(int64_t)> &work);
  std::vector<std::string>
  gather(std::string_view activity,
         const std::function<std::string(int64_t)> &work);
  /// Runs `work`, which must not throw, even after a failure.
  void cleanUp(const std::function<void(int64_t)> &work);

  Watchdog watchdog;

private:
  OwningProcess owner;
  Job &job;
  bool watchesSignals;
  Interval own;
  ThreadTeam threads;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_JOB_RANKTHREADS_H
