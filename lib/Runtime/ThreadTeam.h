#ifndef DISTOPT_LIB_RUNTIME_THREADTEAM_H
#define DISTOPT_LIB_RUNTIME_THREADTEAM_H

#include "Doorbell.h"

#include <vector>

namespace distopt {

/// Threads that each do their part of one job at a time.
class ThreadTeam {
public:
  /// See `Doorbell` for `spin`.
  ThreadTeam(int size, bool spin);
  ThreadTeam(const ThreadTeam &) = delete;
  ThreadTeam &operator=(const ThreadTeam &) = delete;
  ~ThreadTeam();

  int size() const { return static_cast<int>(threads.size()); }

  /// Has each thread call `job` with its number. The job must not throw, and
  /// must live until `finish` returns.
  template <typename Job>
  void start(const Job &job) {
    context = &job;
    invoke = [](const void *erased, int member) {
      (*static_cast<const Job *>(erased))(member);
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
  std::atomic<uint64_t> jobs = 0;
  std::atomic<int> working = 0;
  Doorbell started, finished;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_THREADTEAM_H
