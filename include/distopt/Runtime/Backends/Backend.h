#ifndef DISTOPT_RUNTIME_BACKENDS_BACKEND_H
#define DISTOPT_RUNTIME_BACKENDS_BACKEND_H

#include "distopt/Runtime/Backends/Footprint.h"
#include "distopt/Runtime/Job/Job.h"

namespace distopt {

struct Bundle;

/// What one rank runs on.
struct RankResources {
  std::unique_ptr<Device> device;
  std::unique_ptr<Communicator> communicator;
};

/// Provides the devices and connections of a client's ranks in this process.
class Backend {
public:
  virtual ~Backend() = default;

  /// The client calls this once for each rank, on the rank's own thread, all at
  /// about the same time. It destroys the resources on that thread, before the
  /// back end. Whatever can fail on one rank alone belongs in the back end's
  /// constructor, so that no rank is left waiting here for another.
  virtual RankResources open(int64_t rank) = 0;
  /// Makes calls of `open` that wait for other ranks fail. Any thread may call
  /// it.
  virtual void abort() {}

  /// Throws unless the ranks on this machine can allocate their footprints.
  virtual void requireRoom(const FootprintOfRank &footprintOf) const = 0;
  /// Loads a bundle's machine code into the process, or refuses code that the
  /// devices cannot run. `bundle` must outlive the result.
  virtual std::unique_ptr<Kernels> load(const Bundle &bundle) const = 0;
};

} // namespace distopt

/// The entry point of `libdistopt-cuda.so`. The caller owns the result. It
/// throws `Error`.
extern "C" distopt::Backend *distoptCreateBackend(distopt::Job &job,
                                                  int64_t numRanks);

#endif // DISTOPT_RUNTIME_BACKENDS_BACKEND_H
