#ifndef DISTOPT_LIB_RUNTIME_DEVICE_CUSTOMROUTINE_H
#define DISTOPT_LIB_RUNTIME_DEVICE_CUSTOMROUTINE_H

#include "distopt/Runtime/Device/Device.h"

namespace distopt {

/// One rank's call of a routine of the host.
struct CustomCall {
  const Routine &routine;
  /// The address of each of the routine's views.
  std::span<std::byte *const> buffers;
  /// On a GPU, CUDA's number for it and the stream on which to work.
  std::optional<int> gpu;
  void *stream = nullptr;
};

/// A routine that the host has registered for all ranks of this process.
struct CustomRoutine final : PreparedRoutine {
  /// Ranks call it at the same time. It fails by throwing an `Error`.
  using Function = std::function<void(const CustomCall &)>;

  /// Programs that are loaded already keep the callee's earlier function.
  static void add(const std::string &callee, Function function);

  /// Throws an `Error` if the routine's callee has no function.
  explicit CustomRoutine(const Routine &routine);

  Function function;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_DEVICE_CUSTOMROUTINE_H
