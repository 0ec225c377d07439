#ifndef DISTOPT_LIB_RUNTIME_DEVICE_THREADTEAM_H
#define DISTOPT_LIB_RUNTIME_DEVICE_THREADTEAM_H

#include "EventCount.h"

#include <vector>

namespace distopt {

/// A pool of threads that each do their part of one task at a time.
class ThreadTeam {
public:
  /// With `spin`, a waiting thread polls before it sleeps.
  ThreadTeam(int size, bool spin);
  ThreadTeam(const ThreadTeam &) = delete;
  ThreadTeam &operator=(const ThreadTeam &) = delete;
  ~ThreadTeam();

  int size() const { return static_cast<int>(threads.size()); }

  /// Has each thread call `task` with its number. The task must not throw, and
  /// must live until `finish` returns.
  template <typename Task>
  void start(const Task &task) {
    context = &task;
    invoke = [](const void *erased, int member) {
      (*static_cast<const Task *>(erased))(member);
    };
    begin();
  }
  void finish();

private:
  void begin();
  void serve(int member);
  void stop();

  bool spin;
  std::vector<std::thread> threads;
  /// Null tells the threads to end.
  void (*invoke)(const void *, int) = nullptr;
  const void *context = nullptr;
  std::atomic<uint64_t> tasks = 0;
  std::atomic<int> working = 0;
  EventCount started, finished;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_DEVICE_THREADTEAM_H
