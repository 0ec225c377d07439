#ifndef DISTOPT_LIB_RUNTIME_TRACER_H
#define DISTOPT_LIB_RUNTIME_TRACER_H

#include "distopt/Program/Manifest.h"

namespace distopt {

/// Notes when one rank's device starts and ends each piece of work.
class Tracer {
public:
  struct Slice {
    const Instruction *instruction = nullptr;
    /// For a call: what it calls, and on which micro-batch.
    const Function *function = nullptr;
    std::optional<int64_t> microBatch;
    int64_t step = 0;
    Instant start, end;
  };

  /// Times count from `origin`.
  Tracer(Device &device, Instant origin) : device(device), origin(origin) {}

  /// Slices nest.
  void begin(const Slice &slice);
  void end();
  /// The device must be idle.
  void endStep();

  /// For `toChromeTrace`.
  std::string toEvents(const Manifest &manifest, int64_t rank) const;

private:
  void stamp(size_t slice, Instant Slice::*side);

  Device &device;
  Instant origin;
  std::vector<Slice> all;
  std::vector<size_t> open;
  /// What each of the present step's stamps is the time of.
  std::vector<std::pair<size_t, Instant Slice::*>> stamps;
  int64_t steps = 0;
};

/// Chrome's trace events, with a process for each rank and a thread for each of
/// its streams.
std::string toChromeTrace(const std::vector<std::string> &ranks);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_TRACER_H
