#ifndef DISTOPT_TEST_GPU_MAILBOXES_H
#define DISTOPT_TEST_GPU_MAILBOXES_H

#include "distopt/Support/Error.h"

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

namespace distopt::shared_gpu {

using Bytes = std::vector<std::byte>;

/// The messages between one job's ranks, which are threads. A send never
/// waits, and each directed pair of a communicator keeps its order.
class Mailboxes {
public:
  struct Route {
    /// The numbers and colors of the splits that made the communicator.
    std::vector<int> communicator;
    int from, to;
    auto operator<=>(const Route &) const = default;
  };

  void send(const Route &route, Bytes message) {
    std::scoped_lock lock(mutex);
    queues[route].push_back(std::move(message));
    changed.notify_all();
  }

  Bytes receive(const Route &route) {
    std::unique_lock lock(mutex);
    std::deque<Bytes> &queue = queues[route];
    // The back end cannot abort a rank that is inside NCCL, so a wait must end.
    if (!changed.wait_for(lock, kPatience, [&] { return !queue.empty(); }))
      throw Error("rank ", route.from, " has sent nothing to rank ", route.to);
    Bytes message = std::move(queue.front());
    queue.pop_front();
    return message;
  }

private:
  static constexpr std::chrono::seconds kPatience{30};

  std::mutex mutex;
  std::condition_variable changed;
  std::map<Route, std::deque<Bytes>> queues;
};

} // namespace distopt::shared_gpu

#endif // DISTOPT_TEST_GPU_MAILBOXES_H
