#ifndef DISTOPT_LIB_RUNTIME_DOORBELL_H
#define DISTOPT_LIB_RUNTIME_DOORBELL_H

#include <atomic>
#include <chrono>
#include <thread>

namespace distopt {

/// Lets threads wait for a condition that others make true, and then ring.
class Doorbell {
public:
  void ring() {
    ++rings;
    rings.notify_all();
  }

  /// With `spin`, polls for a while before it sleeps. Waking from sleep takes
  /// longer than most waits within a step, but polling pays only if every
  /// thread has a core of its own.
  template <typename Condition>
  void waitUntil(Condition condition, bool spin = false) {
    using Clock = std::chrono::steady_clock;
    auto sleepAt = Clock::now() + std::chrono::microseconds(spin ? 2000 : 0);
    for (uint32_t seen = rings; !condition(); seen = rings) {
      while (rings == seen && Clock::now() < sleepAt)
        std::this_thread::yield();
      rings.wait(seen);
    }
  }

private:
  std::atomic<uint32_t> rings = 0;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_DOORBELL_H
