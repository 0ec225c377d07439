#ifndef DISTOPT_TEST_COMPILER_THREADHOST_H
#define DISTOPT_TEST_COMPILER_THREADHOST_H

#include "distopt-c/distopt.h"
#include "lib/Runtime/Backends/Cpu/ThreadCommunicator.h"

#include <deque>

namespace distopt {

/// A host framework's communicator, whose ranks are threads.
class ThreadHost {
public:
  explicit ThreadHost(int64_t size) : world(size, /*spin=*/false) {
    for (int64_t rank = 0; rank < size; ++rank)
      ranks.emplace_back(*this, rank);
  }

  DistOptCommunicator communicatorOf(int64_t rank) {
    return {.host = &ranks[rank],
            .rank = rank,
            .size = std::ssize(ranks),
            .addGroup = addGroup,
            .collective = collective,
            .transfer = transfer,
            .stop = stop,
            .structSize = sizeof(DistOptCommunicator)};
  }

  /// Collectives of this kind fail.
  std::string brokenKind;
  /// The calls of `addGroup` by all ranks.
  std::atomic<int> groupsAdded = 0;

private:
  struct Rank {
    Rank(ThreadHost &host, int64_t rank)
        : host(host), connection(host.world, rank) {}

    ThreadHost &host;
    ThreadCommunicator connection;
  };

  template <typename Work>
  static const char *on(void *rank, Work work) {
    try {
      work(static_cast<Rank *>(rank)->connection);
      return nullptr;
    } catch (const std::exception &) {
      return "the cable is cut";
    }
  }

  static const char *addGroup(void *rank, const int64_t *members, size_t count,
                              int *group) {
    ++static_cast<Rank *>(rank)->host.groupsAdded;
    return on(rank, [&](Communicator &connection) {
      *group = connection.addGroup({members, members + count});
    });
  }

  static const char *collective(void *rank, const DistOptCollective *call) {
    std::string kind = call->kind;
    return on(rank, [&](Communicator &connection) {
      const std::map<std::string, CollectiveKind> kinds{
          {"all_reduce", CollectiveKind::AllReduce},
          {"all_gather", CollectiveKind::AllGather},
          {"reduce_scatter", CollectiveKind::ReduceScatter},
          {"all_to_all", CollectiveKind::AllToAll}};
      auto *to = static_cast<std::byte *>(call->to);
      if (kind == static_cast<Rank *>(rank)->host.brokenKind)
        throw std::exception();
      if (kind == "broadcast")
        return connection.broadcast(call->group, to, call->count, 0);
      connection.collective(
          {kinds.at(kind), call->group,
           parseDType(call->dtype).value_or(DType::U8),
           parseReduction(call->reduction).value_or(Reduction::Sum),
           call->count, static_cast<const std::byte *>(call->from), to},
          0);
    });
  }

  static const char *transfer(void *rank, const DistOptMessage *messages,
                              size_t count) {
    std::vector<Message> all;
    for (const DistOptMessage &each : std::span(messages, count))
      all.push_back({each.isSend != 0, each.peer,
                     static_cast<std::byte *>(each.data), each.bytes});
    return on(rank,
              [&](Communicator &connection) { connection.transfer(all, 0); });
  }

  static void stop(void *rank, const char *) {
    static_cast<Rank *>(rank)->connection.abort();
  }

  ThreadWorld world;
  std::deque<Rank> ranks;
};

} // namespace distopt

#endif // DISTOPT_TEST_COMPILER_THREADHOST_H
