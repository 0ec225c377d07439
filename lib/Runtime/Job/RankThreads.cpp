#include "RankThreads.h"

#include "distopt/Runtime/Job/SignalWatch.h"
#include "distopt/Support/Error.h"

namespace distopt {

RankThreads::RankThreads(Job &job, int64_t numRanks,
                         const ClientOptions &options)
    : watchdog(job, job.numProcesses() == 1 ? numRanks : job.numProcesses(),
               options),
      job(job), watchesSignals(options.watchesSignals),
      own(job.ownRanks(numRanks)),
      threads(static_cast<int>(own.size), /*spin=*/false) {
  job.requireUsable();
}

void RankThreads::run(std::string_view activity,
                      const std::function<void(int64_t)> &work) {
  owner.require("client");
  if (!watchdog.failure().empty())
    throw Error("the ranks have stopped after an earlier failure: ",
                watchdog.failure());
  std::optional<SignalWatch> signalWatch;
  if (watchesSignals)
    signalWatch.emplace();

  auto guarded = [&](int member) {
    std::optional<std::string> error;
    try {
      work(own.offset + member);
    } catch (const std::exception &thrown) {
      error = thrown.what();
    }
    watchdog.noteEnd(own.offset + member, std::move(error));
  };
  watchdog.begin(activity);
  threads.start(guarded);
  watchdog.supervise();
  threads.finish();
  if (!watchdog.failure().empty())
    throw Error(watchdog.failure());
}

std::vector<std::string>
RankThreads::gather(std::string_view activity,
                    const std::function<std::string(int64_t)> &work) {
  std::vector<std::string> results(own.size);
  std::optional<std::string> disagreement;
  run(activity, [&](int64_t rank) {
    std::string &result = results[rank - own.offset];
    try {
      result = work(rank) + Job::kSucceeded;
    } catch (const Error &error) {
      result = concat(error.what(), Job::kFailed);
    }
    if (job.numProcesses() == 1)
      return;
    watchdog.recorderOf(rank).begin(activity, /*isWaiting=*/true);
    try {
      results = job.meet(activity, std::move(result));
    } catch (const Error &error) {
      disagreement = error.what();
    }
  });
  if (disagreement)
    throw Error(*disagreement);

  for (int64_t rank = 0; rank < std::ssize(results); ++rank) {
    std::string &result = results[rank];
    bool failed = result.back() == Job::kFailed;
    result.pop_back();
    if (failed)
      throw Error(result, job.numProcesses() == 1
                              ? ""
                              : concat("\nnote: on rank ", rank));
  }
  return results;
}

void RankThreads::cleanUp(const std::function<void(int64_t)> &work) {
  auto onMember = [&](int member) { work(own.offset + member); };
  threads.start(onMember);
  threads.finish();
}

} // namespace distopt
