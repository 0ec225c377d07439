#ifndef DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_NCCLCOMMSET_H
#define DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_NCCLCOMMSET_H

#include "StopSignal.h"

#include <deque>
#include <nccl.h>
#include <string_view>

namespace distopt {

/// One rank's NCCL communicators, from their creation to their end.
///
/// NCCL can abort a communicator safely only while no thread is inside NCCL
/// with it. So the communicators are non-blocking, every use of them holds a
/// lock, and every wait gives up once the stop signal is raised.
class NcclCommSet {
public:
  /// The number of the communicator of all ranks.
  static constexpr int kWorld = 0;

  /// `stop` outlives the set.
  explicit NcclCommSet(StopSignal &stop) : stop(stop) {}
  ~NcclCommSet();

  /// Creates the world communicator on the current GPU. All ranks take part.
  void join(const ncclUniqueId &id, int rank, int numRanks);
  /// Creates a communicator of the ranks that give this `color`, in the order
  /// of their keys, and returns its number. All ranks take part.
  int split(int color, int key);

  /// Calls `call` with a communicator, and returns when the work that it has
  /// handed to NCCL is on its stream.
  template <typename Call>
  void enqueue(int number, std::string_view action, const Call &call) {
    std::scoped_lock lock(mutex);
    stop.throwIfRaised();
    ncclComm_t comm = comms.at(number);
    await(comm, call(comm), action);
  }

  /// Throws if a rank has failed, or if a communicator has.
  void checkHealth();
  /// Stops all ranks, and ends this one's work on the GPU. Any thread may call
  /// it.
  void abort();

private:
  /// Sees a call that returned `status` through to its end.
  void await(ncclComm_t comm, ncclResult_t status, std::string_view action);

  StopSignal &stop;
  std::mutex mutex;
  /// NCCL writes a new handle after the call has returned, so none may move.
  std::deque<ncclComm_t> comms;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_NCCLCOMMSET_H
