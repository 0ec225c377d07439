#ifndef DISTOPT_TEST_UNIT_THREADJOB_H
#define DISTOPT_TEST_UNIT_THREADJOB_H

#include "distopt/Runtime/Job/Job.h"
#include "distopt/Support/Error.h"

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <numeric>
#include <thread>

namespace distopt {

/// A job whose processes are threads, each with a session of its own.
class ThreadJob final : public Job {
public:
  /// Runs `body` as each of `size` processes, and gives their errors' texts.
  static std::vector<std::string> run(int64_t size,
                                      const std::function<void(Job &)> &body) {
    Shared shared(size);
    std::vector<std::string> errors(size);
    std::vector<std::jthread> processes(size);
    for (int64_t self = 0; self < size; ++self)
      processes[self] = std::jthread([&, self] {
        ThreadJob job(shared, self);
        try {
          body(job);
        } catch (const Error &error) {
          errors[self] = error.what();
        }
      });
    processes.clear();
    return errors;
  }

  int64_t process() const override { return self; }
  int64_t numProcesses() const override { return std::ssize(shared.inboxes); }
  std::vector<int64_t> neighbours() const override {
    std::vector<int64_t> all(numProcesses());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

  void tellOthers(const std::string &text) override {
    std::scoped_lock lock(shared.mutex);
    for (int64_t peer = 0; peer < numProcesses(); ++peer)
      if (peer != self)
        shared.inboxes[peer].push_back({self, text});
  }

  std::optional<Notice> listen() override {
    std::scoped_lock lock(shared.mutex);
    if (shared.inboxes[self].empty())
      return std::nullopt;
    Notice notice = shared.inboxes[self].front();
    shared.inboxes[self].pop_front();
    return notice;
  }

  void announce(const std::string &) override {}
  /// A thread cannot be killed, so its waits fail instead.
  void terminate() override {
    std::scoped_lock lock(shared.mutex);
    isTerminated = true;
    shared.changed.notify_all();
  }

  std::unique_ptr<Communicator> connect() override {
    throw Error("these processes have no host communicator");
  }

private:
  struct Shared {
    explicit Shared(int64_t size) : inboxes(size) {}

    std::mutex mutex;
    std::condition_variable changed;
    std::vector<std::deque<Notice>> inboxes;
    std::deque<std::map<int64_t, std::string>> rounds;
  };

  ThreadJob(Shared &shared, int64_t self) : shared(shared), self(self) {}

  std::vector<std::string> allGather(std::string text) override {
    std::unique_lock lock(shared.mutex);
    shared.rounds.resize(std::max(shared.rounds.size(), ++roundsBegun));
    auto &round = shared.rounds[roundsBegun - 1];
    round[self] = std::move(text);
    shared.changed.notify_all();
    shared.changed.wait(lock, [&] {
      return isTerminated || std::ssize(round) == numProcesses();
    });
    if (isTerminated)
      throw Error("the job has ended");
    std::vector<std::string> texts;
    texts.reserve(round.size());
    for (const auto &[process, given] : round)
      texts.push_back(given);
    return texts;
  }

  Shared &shared;
  int64_t self;
  size_t roundsBegun = 0;
  bool isTerminated = false;
};

} // namespace distopt

#endif // DISTOPT_TEST_UNIT_THREADJOB_H
