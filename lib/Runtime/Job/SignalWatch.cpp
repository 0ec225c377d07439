#include "distopt/Runtime/Job/SignalWatch.h"

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>
#include <pthread.h>
#include <utility>

namespace distopt {
namespace {

struct Watched {
  int number;
  const char *name;
  struct sigaction earlier{};
  std::atomic<int> count = 0;
  std::atomic<bool> taken = false;

  bool hasOwnHandler() const { return earlier.sa_handler != SIG_DFL; }
  bool asksToStop() const { return count > (hasOwnHandler() ? 1 : 0); }
};

std::array<Watched, 2> signals{{{SIGINT, "SIGINT"}, {SIGTERM, "SIGTERM"}}};
std::mutex mutex;
int watches = 0;

void onSignal(int number, siginfo_t *details, void *context) {
  Watched &watched = signals[number == SIGINT ? 0 : 1];
  ++watched.count;
  if (!watched.hasOwnHandler())
    return;
  if (watched.earlier.sa_flags & SA_SIGINFO)
    watched.earlier.sa_sigaction(number, details, context);
  else
    watched.earlier.sa_handler(number);
}

/// A forked child has none of the threads that watch, so it gets the earlier
/// handlers back. Otherwise it would ignore the SIGTERM that is to end it.
void endWatchesInChild() {
  if (std::exchange(watches, 0) > 0)
    for (Watched &watched : signals)
      sigaction(watched.number, &watched.earlier, nullptr);
  mutex.unlock();
}

} // namespace

SignalWatch::SignalWatch() {
  [[maybe_unused]] static const int registered = pthread_atfork(
      [] { mutex.lock(); }, [] { mutex.unlock(); }, endWatchesInChild);
  std::scoped_lock lock(mutex);
  if (watches++ > 0)
    return;
  struct sigaction own{};
  own.sa_sigaction = onSignal;
  own.sa_flags = SA_SIGINFO | SA_RESTART;
  for (Watched &watched : signals) {
    watched.count = 0;
    watched.taken = false;
    sigaction(watched.number, nullptr, &watched.earlier);
    if (watched.earlier.sa_handler != SIG_IGN)
      sigaction(watched.number, &own, nullptr);
  }
}

SignalWatch::~SignalWatch() {
  std::scoped_lock lock(mutex);
  // A fork has ended the watch already.
  if (watches == 0)
    return;
  if (--watches > 0)
    return;
  for (Watched &watched : signals) {
    sigaction(watched.number, &watched.earlier, nullptr);
    if (watched.asksToStop() && !watched.taken && !watched.hasOwnHandler())
      std::raise(watched.number);
  }
}

std::optional<std::string> SignalWatch::take() {
  std::scoped_lock lock(mutex);
  for (Watched &watched : signals) {
    if (watches > 0 && watched.asksToStop()) {
      watched.taken = true;
      return watched.name;
    }
  }
  return std::nullopt;
}

} // namespace distopt
