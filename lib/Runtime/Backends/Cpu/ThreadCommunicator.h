#ifndef DISTOPT_LIB_RUNTIME_BACKENDS_CPU_THREADCOMMUNICATOR_H
#define DISTOPT_LIB_RUNTIME_BACKENDS_CPU_THREADCOMMUNICATOR_H

#include "distopt/Runtime/Device/Communicator.h"
#include "lib/Runtime/Device/EventCount.h"

#include <map>
#include <mutex>

namespace distopt {

/// What the ranks of one process share.
struct ThreadWorld {
  ThreadWorld(int64_t ranks, bool spin) : inboxes(ranks), spin(spin) {}

  /// A broadcast counts bytes, and has no use for the other settings.
  struct Call : CollectiveCall {
    bool isBroadcast = false;
  };

  struct Group {
    std::vector<int64_t> members;
    /// What each member has brought to the present collective.
    std::vector<Call> calls;
    std::vector<const std::byte *> sources;
    /// Counts every arrival at every barrier so far.
    std::atomic<int64_t> arrivals = 0;
  };

  /// A send that waits for its receive.
  struct Posted {
    int64_t sender;
    Message message;
  };

  struct Inbox {
    EventCount changes;
    std::mutex mutex;
    std::vector<Posted> posted;
    /// How many of the rank's own sends have yet to be received.
    std::atomic<int64_t> unreceived = 0;
  };

  std::vector<Inbox> inboxes;
  bool spin;
  std::atomic<bool> aborted = false;
  std::mutex groupsMutex;
  /// The key is the number of the `addGroup` call, and the members.
  std::map<std::pair<int, std::vector<int64_t>>, Group> groups;
};

/// Connects ranks that are threads of one process. They read one another's
/// buffers directly, so no byte is copied twice.
///
/// A collective is work between two barriers. In an all-reduce of 100 elements
/// on two ranks, rank 0 sums elements 0 to 49 and rank 1 sums the rest, and
/// each copies its sums to the other. A send puts its address in the peer's
/// inbox and, as on a cluster, does not end before the peer has received it.
class ThreadCommunicator final : public Communicator {
public:
  ThreadCommunicator(ThreadWorld &world, int64_t rank)
      : world(world), rank(rank) {}

  int addGroup(const std::vector<int64_t> &members) override;
  void collective(const CollectiveCall &call, Stream) override;
  void broadcast(int number, std::byte *data, int64_t bytes, Stream) override;
  void transfer(std::span<const Message> messages, Stream) override;
  void abort() override;

private:
  template <typename Condition>
  void waitUntil(Condition condition);
  void barrier(ThreadWorld::Group &group);
  /// Waits until all members have brought the same call, and returns this
  /// rank's place among them.
  int64_t meet(ThreadWorld::Group &group, const ThreadWorld::Call &call);
  bool tryReceive(const Message &message);

  ThreadWorld &world;
  int64_t rank;
  std::vector<ThreadWorld::Group *> groups;
  /// The receives of the present transfer that are still to come.
  std::vector<Message> awaited;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_BACKENDS_CPU_THREADCOMMUNICATOR_H
