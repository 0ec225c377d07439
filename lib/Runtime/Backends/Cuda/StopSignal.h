#ifndef DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_STOPSIGNAL_H
#define DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_STOPSIGNAL_H

#include "distopt/Support/Error.h"

#include <atomic>
#include <mutex>

namespace distopt {

/// Tells every rank of a process that one of them has failed. Any thread may
/// use it.
class StopSignal {
public:
  /// The first reason is the one that all ranks report.
  void raise(const std::string &why) {
    std::call_once(once, [&] {
      reason = why;
      raised = true;
    });
  }

  void throwIfRaised() const {
    if (raised)
      throw Error(reason);
  }

private:
  std::once_flag once;
  std::string reason;
  std::atomic<bool> raised = false;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_STOPSIGNAL_H
