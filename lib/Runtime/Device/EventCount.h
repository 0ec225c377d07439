#ifndef DISTOPT_LIB_RUNTIME_DEVICE_EVENTCOUNT_H
#define DISTOPT_LIB_RUNTIME_DEVICE_EVENTCOUNT_H

#include <atomic>
#include <chrono>
#include <thread>

namespace distopt {

/// Lets threads wait for a condition without a lock. A thread that makes the
/// condition true calls `notify` afterwards.
class EventCount {
public:
  void notify() {
    ++count;
    count.notify_all();
  }

  /// With `spin`, the thread polls for a while before it sleeps. Waking from
  /// sleep takes longer than most waits within a step, but polling pays only if
  /// every thread has a core of its own.
  template <typename Condition>
  void waitUntil(Condition condition, bool spin = false) {
    using Clock = std::chrono::steady_clock;
    auto sleepAt = Clock::now() + std::chrono::microseconds(spin ? 2000 : 0);
    for (uint32_t seen = count; !condition(); seen = count) {
      while (count == seen && Clock::now() < sleepAt)
        std::this_thread::yield();
      count.wait(seen);
    }
  }

private:
  std::atomic<uint32_t> count = 0;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_DEVICE_EVENTCOUNT_H
