// NCCL for ranks that are threads on one GPU, which the real library refuses.
//
// Each call waits for its stream, and passes its data through the host. That
// is the order in which CPU ranks run, so a verified program cannot deadlock.

#include "Mailboxes.h"
#include "test/mocks/NcclReduction.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>

using distopt::Error;
using distopt::mocks::elementBytes;
using distopt::shared_gpu::Bytes;
using distopt::shared_gpu::Mailboxes;

struct ncclComm {
  std::shared_ptr<Mailboxes> mailboxes;
  std::vector<int> name;
  int rank, size, splits = 0;

  void send(int peer, Bytes message) const {
    mailboxes->send({name, rank, peer}, std::move(message));
  }
  Bytes receive(int peer) const {
    return mailboxes->receive({name, peer, rank});
  }
  /// Returns every rank's message, in the order of the ranks.
  std::vector<Bytes> exchange(const Bytes &own) const {
    for (int peer = 0; peer < size; ++peer)
      send(peer, own);
    std::vector<Bytes> all(size);
    for (int peer = 0; peer < size; ++peer)
      all[peer] = receive(peer);
    return all;
  }
};

namespace {

/// The jobs' mailboxes, by the number that an `ncclUniqueId` holds.
std::vector<std::shared_ptr<Mailboxes>> jobs;
std::mutex jobsMutex;
thread_local std::string lastError;
/// The transfers of the open group, whose sends go before its receives.
thread_local std::vector<std::function<void()>> sends, receives;

ncclResult_t attempt(const std::function<void()> &call) {
  try {
    call();
    return ncclSuccess;
  } catch (const Error &error) {
    lastError = error.what();
    return ncclInternalError;
  }
}

void copy(void *to, const void *from, size_t bytes, cudaStream_t stream) {
  cudaError_t status =
      cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
  if (status == cudaSuccess)
    status = cudaStreamSynchronize(stream);
  if (status != cudaSuccess)
    throw Error(cudaGetErrorString(status));
}

Bytes download(const void *from, size_t bytes, cudaStream_t stream) {
  Bytes data(bytes);
  copy(data.data(), from, bytes, stream);
  return data;
}

Bytes reduceOverRanks(const Bytes &own, ncclDataType_t type, ncclRedOp_t op,
                      ncclComm_t comm) {
  std::vector<Bytes> all = comm->exchange(own);
  for (size_t peer = 1; peer < all.size(); ++peer)
    distopt::mocks::reduceInto(all.front(), all[peer].data(), type, op);
  return all.front();
}

} // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
  std::scoped_lock lock(jobsMutex);
  size_t number = jobs.size();
  jobs.push_back(std::make_shared<Mailboxes>());
  std::memcpy(uniqueId->internal, &number, sizeof number);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks,
                                    ncclUniqueId commId, int rank,
                                    ncclConfig_t * /*config*/) {
  std::scoped_lock lock(jobsMutex);
  size_t number = 0;
  std::memcpy(&number, commId.internal, sizeof number);
  *comm = new ncclComm{jobs.at(number), {}, rank, nranks};
  return ncclSuccess;
}

/// The back end's keys are the ranks in the new communicator.
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key,
                           ncclComm_t *newcomm, ncclConfig_t * /*config*/) {
  return attempt([&] {
    Bytes own{static_cast<std::byte>(color)};
    auto size = static_cast<int>(std::ranges::count(comm->exchange(own), own));
    *newcomm = new ncclComm{comm->mailboxes, comm->name, key, size};
    (*newcomm)->name.insert((*newcomm)->name.end(), {comm->splits++, color});
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t /*comm*/) { return ncclSuccess; }

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) { return ncclCommDestroy(comm); }

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/,
                                   ncclResult_t *asyncError) {
  *asyncError = ncclSuccess;
  return ncclSuccess;
}

const char *ncclGetLastError(ncclComm_t /*comm*/) { return lastError.c_str(); }

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return attempt([&] {
    Bytes own = download(sendbuff, count * elementBytes(datatype), stream);
    Bytes total = reduceOverRanks(own, datatype, op, comm);
    copy(recvbuff, total.data(), total.size(), stream);
  });
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff,
                               size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return attempt([&] {
    size_t bytes = recvcount * elementBytes(datatype);
    Bytes own = download(sendbuff, bytes * comm->size, stream);
    Bytes total = reduceOverRanks(own, datatype, op, comm);
    copy(recvbuff, total.data() + (bytes * comm->rank), bytes, stream);
  });
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff,
                           size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
  return attempt([&] {
    size_t bytes = sendcount * elementBytes(datatype);
    auto *next = static_cast<std::byte *>(recvbuff);
    for (const Bytes &shard : comm->exchange(download(sendbuff, bytes, stream)))
      copy(std::exchange(next, next + bytes), shard.data(), bytes, stream);
  });
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return attempt([&] {
    size_t bytes = count * elementBytes(datatype);
    std::vector<Bytes> all = comm->exchange(download(sendbuff, bytes, stream));
    copy(recvbuff, all.at(root).data(), bytes, stream);
  });
}

/// The back end sends and receives only within a group.
ncclResult_t ncclGroupStart() { return ncclSuccess; }

ncclResult_t ncclSend(const void *sendbuff, size_t count,
                      ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  sends.emplace_back([=] {
    comm->send(peer,
               download(sendbuff, count * elementBytes(datatype), stream));
  });
  return ncclSuccess;
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype,
                      int peer, ncclComm_t comm, cudaStream_t stream) {
  receives.emplace_back([=] {
    Bytes message = comm->receive(peer);
    if (message.size() != count * elementBytes(datatype))
      throw Error("a receive has another size than its send");
    copy(recvbuff, message.data(), message.size(), stream);
  });
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return attempt([] {
    for (auto *transfers : {&sends, &receives})
      for (const auto &transfer : std::exchange(*transfers, {}))
        transfer();
  });
}
