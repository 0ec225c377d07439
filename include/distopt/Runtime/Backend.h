#ifndef DISTOPT_RUNTIME_BACKEND_H
#define DISTOPT_RUNTIME_BACKEND_H

#include "distopt/Runtime/Communicator.h"

#include <memory>

namespace distopt {

struct Bundle;

/// What one rank runs on.
struct RankResources {
  std::unique_ptr<Device> device;
  std::unique_ptr<Communicator> communicator;
};

/// The devices and connections of all ranks of one bundle in this process.
class Backend {
public:
  virtual ~Backend() = default;

  /// Called once for each rank, on the rank's own thread, all at about the
  /// same time. The resources are destroyed on that thread, before the back
  /// end is. Whatever can fail on one rank alone belongs in the back end's
  /// constructor, so that no rank is left waiting here for another.
  virtual RankResources open(int64_t rank) = 0;
};

/// The back end `name` (`cpu` or `cuda`) for `bundle`, which outlives it.
std::unique_ptr<Backend> createBackend(const std::string &name,
                                       const Bundle &bundle);

} // namespace distopt

/// The entry point of a back end that is a shared library, such as
/// `libdistopt-cuda.so`. The caller owns the result. It throws `Error`.
extern "C" distopt::Backend *
distoptCreateBackend(const distopt::Bundle &bundle);

#endif // DISTOPT_RUNTIME_BACKEND_H
