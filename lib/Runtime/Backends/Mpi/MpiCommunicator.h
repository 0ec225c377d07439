#ifndef DISTOPT_LIB_RUNTIME_BACKENDS_MPI_MPICOMMUNICATOR_H
#define DISTOPT_LIB_RUNTIME_BACKENDS_MPI_MPICOMMUNICATOR_H

#include "Check.h"
#include "distopt/Runtime/Device/Communicator.h"

namespace distopt {

/// Collectives and transfers of host memory. Each call ends before it returns.
class MpiCommunicator final : public Communicator {
public:
  /// Works in a duplicate of `parent`, whose members must all construct a
  /// communicator. A buffer that is larger than `maxBytes` goes in several
  /// calls.
  explicit MpiCommunicator(MPI_Comm parent, int64_t maxBytes = kMaxMpiBytes);
  MpiCommunicator(const MpiCommunicator &) = delete;
  MpiCommunicator &operator=(const MpiCommunicator &) = delete;
  ~MpiCommunicator() override;

  int addGroup(const std::vector<int64_t> &members) override;
  void collective(const CollectiveCall &call, Stream) override;
  void broadcast(int group, std::byte *data, int64_t bytes, Stream) override;
  void transfer(std::span<const Message> messages, Stream) override;
  /// MPI cannot call a collective off. The job ends the process instead.
  void abort() override {}

private:
  struct Group {
    MPI_Comm comm = MPI_COMM_NULL;
    int size = 0, self = 0;
  };

  void allReduce(const CollectiveCall &call, const Group &group) const;
  void reduceScatter(const CollectiveCall &call, const Group &group) const;
  void allGather(const CollectiveCall &call, const Group &group) const;
  void allToAll(const CollectiveCall &call, const Group &group);
  void broadcastFrom(int root, std::byte *data, int64_t bytes,
                     const Group &group) const;
  bool fitsOneCall(const CollectiveCall &call, const Group &group) const;
  void post(const Message &message, MPI_Comm comm);
  void finishPosted();

  int64_t maxBytes;
  MPI_Comm world = MPI_COMM_NULL;
  int rank = 0;
  std::vector<Group> groups;
  std::vector<MPI_Request> posted;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_BACKENDS_MPI_MPICOMMUNICATOR_H
