#ifndef DISTOPT_RUNTIME_DEVICE_H
#define DISTOPT_RUNTIME_DEVICE_H

#include "distopt/Program/Instructions.h"
#include "distopt/Sharding/TensorShard.h"

#include <chrono>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace distopt {

using Instant = std::chrono::steady_clock::time_point;

struct GemmOperands {
  const std::byte *a = nullptr, *b = nullptr;
  std::byte *c = nullptr;
  const std::byte *bias = nullptr;
};

/// The memory and the compute of one rank. All calls come from that rank's
/// thread, and throw `Error` on failure. Those that take a stream may return
/// before their work is done, and allocate nothing.
class Device {
public:
  virtual ~Device() = default;

  /// Uninitialised memory that lives as long as the device.
  virtual std::byte *allocate(int64_t bytes) = 0;
  /// The same in the host's memory, which spares the device's own. Every call
  /// here and of the communicator takes it, except `gemm`.
  virtual std::byte *allocateOnHost(int64_t bytes) = 0;
  /// Makes streams 0 to `streams` - 1 and events 0 to `events` - 1 usable.
  virtual void prepareQueues(int streams, int events) = 0;
  /// Does the costly set-up of a GEMM, and returns a number for `gemm`. Equal
  /// GEMMs share one. `alignment` is that of the operands' addresses, in bytes.
  /// A device may hold spare memory for this until the next `allocate`.
  virtual int prepareGemm(const GemmShape &shape, int64_t alignment) = 0;

  /// Both wait for earlier work on stream 0, and are done when they return.
  virtual void upload(std::byte *to, const std::byte *from, int64_t bytes) = 0;
  virtual void download(std::byte *to, const std::byte *from,
                        int64_t bytes) = 0;

  /// Runs the bundle's kernel number `kernel`.
  virtual void launch(int kernel, std::span<std::byte *const> buffers,
                      std::span<const int64_t> scalars, Stream stream) = 0;
  virtual void gemm(int prepared, const GemmOperands &operands,
                    Stream stream) = 0;
  virtual void copy(std::byte *to, const std::byte *from,
                    const StridedCopy &copy, Stream stream) = 0;

  /// Later work on a stream that waits starts after the work that came before
  /// the event's latest record.
  virtual void record(int event, Stream stream) = 0;
  virtual void wait(int event, Stream stream) = 0;
  /// Whether the work before the event's latest record is done. Any thread may
  /// ask, and it never blocks or fails.
  virtual bool hasReached(int) const { return true; }
  /// Returns when all streams are idle.
  virtual void synchronize() = 0;

  /// Keeps the work that `issue` gives to the streams, and does not run it.
  /// Every other stream must fork from stream 0, and join it again.
  virtual void capture(const std::function<void()> &issue);
  /// Puts that work on stream 0.
  virtual void replay();

  /// Notes the time at which the stream's work so far is done. It may allocate,
  /// and is only for traces.
  virtual void stamp(Stream) { stamps.push_back(Instant::clock::now()); }
  /// Gives those times in the order of the calls, and forgets them. All streams
  /// must be idle.
  virtual std::vector<Instant> takeStamps() {
    return std::exchange(stamps, {});
  }

private:
  /// For a device that finishes all work before it returns.
  std::vector<Instant> stamps;
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_DEVICE_H
