#include "MpiCommunicator.h"

#include "MpiReductions.h"

#include <algorithm>
#include <cstring>

namespace distopt {

static int64_t pieceBytes(const CollectiveCall &call) {
  return call.count * byteWidth(call.type);
}

MpiCommunicator::MpiCommunicator(MPI_Comm parent, int64_t maxBytes)
    : maxBytes(maxBytes) {
  checkMpi(MPI_Comm_dup(parent, &world), "connect the ranks");
  MPI_Comm_rank(world, &rank);
}

MpiCommunicator::~MpiCommunicator() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized)
    return;
  for (Group &group : groups)
    MPI_Comm_free(&group.comm);
  MPI_Comm_free(&world);
}

int MpiCommunicator::addGroup(const std::vector<int64_t> &members) {
  Group group{.size = static_cast<int>(members.size()),
              .self = static_cast<int>(std::ranges::find(members, rank) -
                                       members.begin())};
  // The groups of one call are disjoint, so a first member names its group.
  checkMpi(MPI_Comm_split(world, static_cast<int>(members.front()), group.self,
                          &group.comm),
           "create a group");
  groups.push_back(group);
  return static_cast<int>(groups.size()) - 1;
}

void MpiCommunicator::collective(const CollectiveCall &call, Stream) {
  const Group &group = groups.at(call.group);
  switch (call.kind) {
  case CollectiveKind::AllReduce:
    return allReduce(call, group);
  case CollectiveKind::ReduceScatter:
    return reduceScatter(call, group);
  case CollectiveKind::AllGather:
    return allGather(call, group);
  case CollectiveKind::AllToAll:
    return allToAll(call, group);
  }
}

/// MPI's algorithms also keep offsets into the whole buffer in `int`s.
bool MpiCommunicator::fitsOneCall(const CollectiveCall &call,
                                  const Group &group) const {
  return pieceBytes(call) * group.size <= maxBytes;
}

void MpiCommunicator::allReduce(const CollectiveCall &call,
                                const Group &group) const {
  MpiReduction how = mpiReductionOf(call.type, call.reduction);
  int64_t width = byteWidth(call.type);
  inStretches(call.count, maxBytes / width, [&](int64_t offset, int count) {
    checkMpi(MPI_Allreduce(call.from + offset * width, call.to + offset * width,
                           count, how.type, how.op, group.comm),
             "all-reduce");
  });
}

void MpiCommunicator::reduceScatter(const CollectiveCall &call,
                                    const Group &group) const {
  MpiReduction how = mpiReductionOf(call.type, call.reduction);
  if (fitsOneCall(call, group))
    return checkMpi(MPI_Reduce_scatter_block(call.from, call.to,
                                             static_cast<int>(call.count),
                                             how.type, how.op, group.comm),
                    "reduce-scatter");
  int64_t width = byteWidth(call.type);
  for (int root = 0; root < group.size; ++root)
    inStretches(call.count, maxBytes / width, [&](int64_t offset, int count) {
      checkMpi(MPI_Reduce(call.from + (root * call.count + offset) * width,
                          call.to + offset * width, count, how.type, how.op,
                          root, group.comm),
               "reduce-scatter");
    });
}

void MpiCommunicator::allGather(const CollectiveCall &call,
                                const Group &group) const {
  int64_t bytes = pieceBytes(call);
  if (fitsOneCall(call, group))
    return checkMpi(MPI_Allgather(call.from, static_cast<int>(bytes), MPI_BYTE,
                                  call.to, static_cast<int>(bytes), MPI_BYTE,
                                  group.comm),
                    "all-gather");
  std::memcpy(call.to + group.self * bytes, call.from, bytes);
  for (int root = 0; root < group.size; ++root)
    broadcastFrom(root, call.to + root * bytes, bytes, group);
}

void MpiCommunicator::allToAll(const CollectiveCall &call, const Group &group) {
  int64_t bytes = pieceBytes(call);
  if (fitsOneCall(call, group))
    return checkMpi(MPI_Alltoall(call.from, static_cast<int>(bytes), MPI_BYTE,
                                 call.to, static_cast<int>(bytes), MPI_BYTE,
                                 group.comm),
                    "all-to-all");
  for (int peer = 0; peer < group.size; ++peer) {
    post({false, peer, call.to + peer * bytes, bytes}, group.comm);
    post({true, peer, const_cast<std::byte *>(call.from) + peer * bytes, bytes},
         group.comm);
  }
  finishPosted();
}

void MpiCommunicator::broadcast(int group, std::byte *data, int64_t bytes,
                                Stream) {
  broadcastFrom(0, data, bytes, groups.at(group));
}

void MpiCommunicator::broadcastFrom(int root, std::byte *data, int64_t bytes,
                                    const Group &group) const {
  inStretches(bytes, maxBytes, [&](int64_t offset, int count) {
    checkMpi(MPI_Bcast(data + offset, count, MPI_BYTE, root, group.comm),
             "broadcast");
  });
}

void MpiCommunicator::transfer(std::span<const Message> messages, Stream) {
  for (const Message &message : messages)
    post(message, world);
  finishPosted();
}

/// Sends never buffer, so a small model deadlocks wherever a large one would.
void MpiCommunicator::post(const Message &message, MPI_Comm comm) {
  int peer = static_cast<int>(message.peer);
  inStretches(message.bytes, maxBytes, [&](int64_t offset, int count) {
    std::byte *data = message.data + offset;
    MPI_Request *request = &posted.emplace_back();
    checkMpi(message.isSend
                 ? MPI_Issend(data, count, MPI_BYTE, peer, 0, comm, request)
                 : MPI_Irecv(data, count, MPI_BYTE, peer, 0, comm, request),
             "start a transfer");
  });
}

void MpiCommunicator::finishPosted() {
  checkMpi(MPI_Waitall(static_cast<int>(posted.size()), posted.data(),
                       MPI_STATUSES_IGNORE),
           "finish a transfer");
  posted.clear();
}

} // namespace distopt
