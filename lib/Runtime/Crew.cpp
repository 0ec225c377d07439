#include "Crew.h"

#include "distopt/Runtime/SignalWatch.h"
#include "distopt/Support/Error.h"

#include <future>

using namespace std::chrono_literals;

namespace distopt {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kTick = 50ms;
/// How long a rank may take to answer. A launcher's SIGKILL follows its SIGTERM
/// after as little as a second.
constexpr auto kPatience = 3000ms, kPatienceAfterSignal = 500ms;

} // namespace

Crew::Crew(const Manifest &manifest, Job &job, const SessionOptions &options)
    : job(job), options(options),
      numRanks(job.numProcesses() == 1 ? manifest.mesh.numRanks()
                                       : job.numProcesses()),
      own(job.ownRanks(numRanks)),
      threads(static_cast<int>(own.size), /*spin=*/false) {
  job.requireUsable();
  for (int64_t i = 0; i < own.size; ++i)
    journals.emplace_back(manifest);
}

void Crew::run(std::string_view activity,
               const std::function<void(int64_t)> &work) {
  owner.require("session");
  if (!failure->empty())
    throw Error("the ranks have stopped after an earlier failure: ", *failure);
  std::optional<SignalWatch> signals;
  if (options.watchesSignals)
    signals.emplace();

  auto guarded = [&](int member) {
    std::optional<Alarm> error;
    try {
      work(own.offset + member);
      journals[member].begin({});
    } catch (const std::exception &thrown) {
      error = {own.offset + member, Testimony::Cause::Failure, thrown.what()};
    }
    std::scoped_lock lock(mutex);
    if (error && !firstError)
      firstError = std::move(error);
    if (--working == 0 || firstError)
      changed.notify_one();
  };
  for (Journal &journal : journals)
    journal.begin(activity);
  working = own.size;
  threads.start(guarded);
  // The watch asks the devices, which would change a thread's current GPU.
  if (signalToStop() || !endsWithinTick() || firstError)
    std::async(std::launch::async, [&] {
      if (std::optional<Alarm> alarm = watch())
        stop(*failure = callTheRoll(*alarm));
    }).get();
  threads.finish();
  if (!failure->empty())
    throw Error(*failure);
}

std::optional<std::string> Crew::signalToStop() const {
  return options.watchesSignals ? SignalWatch::take() : std::nullopt;
}

bool Crew::endsWithinTick() {
  std::unique_lock lock(mutex);
  return changed.wait_for(lock, kTick,
                          [&] { return working == 0 || firstError; });
}

std::optional<Crew::Alarm> Crew::watch() {
  int64_t progress = 0;
  // Ticks are counted, and not the clock's time, so that a job that is
  // suspended as a whole can go on.
  for (auto idle = 0ms; options.timeout == 0s || idle < options.timeout;) {
    if (std::optional<std::string> signal = signalToStop())
      return Alarm{own.offset, Testimony::Cause::Signal, *signal};
    if (endsWithinTick())
      return firstError;
    hearOthers();
    if (!testimonies.empty())
      return Alarm{own.offset};

    int64_t before = std::exchange(progress, 0);
    for (Journal &journal : journals)
      progress += journal.progress();
    idle = progress == before ? idle + kTick : 0ms;
  }
  return Alarm{own.offset, Testimony::Cause::Timeout,
               concat(options.timeout.count(), " s")};
}

void Crew::hearOthers() {
  while (std::optional<Job::Notice> notice = job.hear())
    testimonies[notice->sender] = Testimony::fromText(notice->text);
}

std::string Crew::callTheRoll(const Alarm &alarm) {
  for (int64_t rank = own.offset; rank < own.end(); ++rank)
    testimonies[rank] = {journalOf(rank).status()};
  Testimony &witness = testimonies[alarm.rank];
  witness.cause = alarm.cause;
  witness.detail = alarm.detail;
  if (!job.carriesNotices())
    return verdictOf(testimonies);
  job.tellOthers(witness.toText());

  for (Clock::time_point start = Clock::now();
       std::ssize(testimonies) < numRanks &&
       Clock::now() - start <
           (signalToStop() ? kPatienceAfterSignal : kPatience);
       hearOthers())
    std::this_thread::sleep_for(5ms);
  return verdictOf(testimonies, numRanks);
}

void Crew::stop(const std::string &verdict) {
  for (Journal &journal : journals)
    journal.stop();
  if (job.numProcesses() == 1)
    return abort();
  job.announce(verdict);
  // Even an abort can hang on a dead peer, and the job must end anyway.
  std::future<void> aborted = std::async(std::launch::async, abort);
  aborted.wait_for(5s);
  job.terminate();
}

std::vector<std::string>
Crew::gather(std::string_view activity,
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
    journalOf(rank).begin(activity, /*isWaiting=*/true);
    try {
      results = job.meet(activity, std::move(result));
    } catch (const Error &error) {
      disagreement = error.what();
    }
  });
  if (disagreement)
    throw Error(*disagreement);

  for (int64_t rank = 0; rank < numRanks; ++rank) {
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

void Crew::meet(std::string_view activity) {
  if (job.numProcesses() > 1)
    gather(activity, [](int64_t) { return ""; });
}

void Crew::windDown(const std::function<void(int64_t)> &work) {
  auto onMember = [&](int member) { work(own.offset + member); };
  threads.start(onMember);
  threads.finish();
}

} // namespace distopt
