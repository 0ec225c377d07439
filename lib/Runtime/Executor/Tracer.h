#ifndef DISTOPT_LIB_RUNTIME_EXECUTOR_TRACER_H
#define DISTOPT_LIB_RUNTIME_EXECUTOR_TRACER_H

#include "distopt/Program/Manifest.h"
#include "distopt/Runtime/Device/Device.h"

namespace distopt {

/// Notes when one rank's device starts and ends each piece of work.
class Tracer {
public:
  struct Slice {
    const Instruction *instruction = nullptr;
    /// A call has the function that it calls, and its micro-batch.
    const Function *function = nullptr;
    std::optional<int64_t> microBatch;
    int64_t step = 0;
    Instant start, end;
  };

  /// Times count from `origin`.
  Tracer(Device &device, Instant origin) : device(device), origin(origin) {}

  /// Opens a slice, which may lie within another.
  void begin(const Slice &slice);
  void end();
  /// Fetches the step's times from the device, which must be idle.
  void endStep();

  /// Returns this rank's part of the argument of `toChromeTrace`.
  std::string toEvents(const Manifest &manifest, int64_t rank) const;

private:
  void stamp(size_t slice, Instant Slice::*side);

  Device &device;
  Instant origin;
  std::vector<Slice> all;
  std::vector<size_t> open;
  /// For each stamp of the present step, the slice and the side that it times.
  std::vector<std::pair<size_t, Instant Slice::*>> stamps;
  int64_t steps = 0;
};

/// Returns Chrome's trace events, with a process for each rank and a thread for
/// each of its streams.
std::string toChromeTrace(const std::vector<std::string> &ranks);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_EXECUTOR_TRACER_H
