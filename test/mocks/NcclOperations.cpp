// NCCL's collectives, transfers and groups, each put as the messages of a call.

#include "NcclComm.h"
#include "NcclReduction.h"

#include <utility>

using namespace distopt;
using namespace distopt::mocks;

namespace {

/// The transfers between this thread's `ncclGroupStart` and `ncclGroupEnd`.
struct OpenGroup {
  int depth = 0;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<NcclMessage> messages;
  bool hasFailed = false;
};
thread_local OpenGroup group;

ncclResult_t issue(Machine &machine, ncclComm_t comm, cudaStream_t stream,
                   const std::vector<NcclMessage> &messages) {
  comm->requireUsable(machine);
  auto call = std::make_shared<NcclCall>(comm->clique, comm->rank, messages,
                                         machine.current());
  return comm->begin([call, stream](Machine &polled) {
    call->enqueue(polled, stream);
    return true;
  });
}

/// A buffer of a collective: one piece for all peers, or one for each.
struct Pieces {
  const void *data;
  bool isPerPeer;

  std::span<std::byte> of(int peer, size_t bytes) const {
    auto *first = static_cast<std::byte *>(const_cast<void *>(data));
    return {first + (isPerPeer ? peer * bytes : 0), bytes};
  }
};

ncclResult_t collective(std::string_view function, Pieces from, Pieces to,
                        size_t count, ncclDataType_t type,
                        std::optional<ncclRedOp_t> reduction, ncclComm_t comm,
                        cudaStream_t stream) {
  return Machine::call(ncclInvalidArgument, [&](Machine &machine) {
    require(group.depth == 0, "the mock has no collectives in groups");
    // NCCL drops an empty collective on this rank alone.
    if (count == 0)
      return ncclSuccess;
    size_t bytes = count * elementBytes(type);
    std::vector<NcclMessage> messages;
    for (int peer = 0; peer < comm->size(); ++peer) {
      messages.push_back(
          {true, peer, from.of(peer, bytes), function, type, reduction});
      messages.push_back(
          {false, peer, to.of(peer, bytes), function, type, reduction});
    }
    return issue(machine, comm, stream, messages);
  });
}

/// A transfer outside any group is a group of its own.
ncclResult_t transfer(bool isSend, const void *data, size_t count,
                      ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  ncclGroupStart();
  ncclResult_t status = Machine::call(ncclInvalidArgument, [&](Machine &) {
    require(peer >= 0 && peer < comm->size(), "there is no rank ", peer);
    require(!group.comm || (group.comm == comm && group.stream == stream),
            "the mock's groups have one communicator and one stream");
    group.comm = comm;
    group.stream = stream;
    group.messages.push_back(
        {isSend, peer, Pieces{data, false}.of(0, count * elementBytes(type)),
         "transfer", type, std::nullopt});
  });
  group.hasFailed |= status != ncclSuccess;
  ncclResult_t ended = ncclGroupEnd();
  return status == ncclSuccess ? ended : status;
}

} // namespace

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return Machine::call(ncclInvalidUsage, [&](Machine &machine) {
    require(group.depth > 0, "no group is open");
    if (--group.depth > 0)
      return ncclSuccess;
    OpenGroup closed = std::exchange(group, {});
    if (closed.hasFailed)
      return ncclInvalidArgument;
    if (closed.messages.empty())
      return ncclSuccess;
    return issue(machine, closed.comm, closed.stream, closed.messages);
  });
}

ncclResult_t ncclSend(const void *sendbuff, size_t count,
                      ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return transfer(true, sendbuff, count, datatype, peer, comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype,
                      int peer, ncclComm_t comm, cudaStream_t stream) {
  return transfer(false, recvbuff, count, datatype, peer, comm, stream);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return collective("all-reduce", {sendbuff, false}, {recvbuff, false}, count,
                    datatype, op, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff,
                               size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return collective("reduce-scatter", {sendbuff, true}, {recvbuff, false},
                    recvcount, datatype, op, comm, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff,
                           size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
  return collective("all-gather", {sendbuff, false}, {recvbuff, true},
                    sendcount, datatype, std::nullopt, comm, stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return Machine::call(ncclInvalidArgument, [&](Machine &machine) {
    require(group.depth == 0, "the mock has no collectives in groups");
    require(root >= 0 && root < comm->size(), "there is no rank ", root);
    if (count == 0)
      return ncclSuccess;
    // NCCL passes the data along a ring, so any member may wait for any other.
    // The pairs that move nothing here exchange empty messages.
    auto between = [&](int sender, int receiver, const void *data) {
      bool moves = sender == root && (receiver != root || sendbuff != recvbuff);
      return moves ? Pieces{data, false}.of(0, count * elementBytes(datatype))
                   : Pieces{recvbuff, false}.of(0, 0);
    };
    std::vector<NcclMessage> messages;
    for (int peer = 0; peer < comm->size(); ++peer) {
      messages.push_back({true, peer, between(comm->rank, peer, sendbuff),
                          "broadcast", datatype, std::nullopt, root});
      messages.push_back({false, peer, between(peer, comm->rank, recvbuff),
                          "broadcast", datatype, std::nullopt, root});
    }
    return issue(machine, comm, stream, messages);
  });
}
