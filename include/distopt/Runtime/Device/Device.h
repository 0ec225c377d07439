#ifndef DISTOPT_RUNTIME_DEVICE_DEVICE_H
#define DISTOPT_RUNTIME_DEVICE_DEVICE_H

#include "distopt/Program/Instructions.h"
#include "distopt/Sharding/TensorShard.h"

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace distopt {

using Instant = std::chrono::steady_clock::time_point;

/// An allocation, which its last owner frees. It may outlive its device, and
/// any thread may drop it.
using DeviceMemory = std::shared_ptr<std::byte>;

/// A bundle's machine code, as a back end has loaded it into this process.
struct Kernels {
  virtual ~Kernels() = default;
};

/// A GEMM whose costly set-up is done.
struct PreparedGemm {
  virtual ~PreparedGemm() = default;
};

/// A library call whose costly set-up is done.
struct PreparedRoutine {
  virtual ~PreparedRoutine() = default;
};

/// Work that a device has captured, such as a CUDA graph. It holds the
/// addresses of its operands, so it is valid only while they stay in place.
struct CapturedWork {
  virtual ~CapturedWork() = default;
};

struct GemmOperands {
  const std::byte *a = nullptr, *b = nullptr;
  std::byte *c = nullptr;
  const std::byte *bias = nullptr;
};

/// The memory and the compute of one rank, for all executables of a client.
///
/// All calls come from that rank's thread, and throw `Error` on failure. A call
/// that takes a stream may return before its work is done, and allocates
/// nothing. What a device prepares or captures must not outlive the device.
class Device {
public:
  virtual ~Device() = default;

  /// Returns CUDA's number for the GPU, or nothing for a CPU. Any thread may
  /// ask.
  virtual std::optional<int> gpu() const { return std::nullopt; }

  /// Returns uninitialised memory of the device.
  virtual DeviceMemory allocate(int64_t bytes) = 0;
  /// Returns uninitialised memory of the host, which every call of the device
  /// and of the communicator takes, except `gemm` and `call`.
  virtual DeviceMemory allocateOnHost(int64_t bytes) = 0;
  /// Makes streams 0 to `streams` - 1 and events 0 to `events` - 1 usable.
  virtual void prepareQueues(int streams, int events) = 0;
  /// Makes the kernels ready to launch on this device.
  virtual void prepareKernels(const Kernels &) {}
  /// Sets up a GEMM. Equal GEMMs share one set-up while any is in use.
  /// `alignment` is that of the operands' addresses, in bytes.
  virtual std::shared_ptr<PreparedGemm> prepareGemm(const GemmShape &shape,
                                                    int64_t alignment) = 0;
  /// Sets up a library call. Equal routines share one set-up while any is in
  /// use. Throws an `Error` if the device's libraries cannot run the routine.
  virtual std::shared_ptr<PreparedRoutine>
  prepareRoutine(const Routine &routine);
  /// Frees the spare memory that preparing has taken, as `allocate` also does.
  virtual void finishPreparing() {}

  /// Both copies wait for earlier work on stream 0, and are done on return.
  virtual void upload(std::byte *to, const std::byte *from, int64_t bytes) = 0;
  virtual void download(std::byte *to, const std::byte *from,
                        int64_t bytes) = 0;

  /// Runs the bundle's kernel number `kernel`.
  virtual void launch(const Kernels &kernels, int kernel,
                      std::span<std::byte *const> buffers,
                      std::span<const int64_t> scalars, Stream stream) = 0;
  virtual void gemm(PreparedGemm &prepared, const GemmOperands &operands,
                    Stream stream) = 0;
  /// `buffers` has the address of each view, and then that of the workspace.
  virtual void call(PreparedRoutine &prepared,
                    std::span<std::byte *const> buffers,
                    std::span<const int64_t> scalars, Stream stream);
  /// Returns CUDA's handle of a stream, for work that the host puts on it.
  virtual void *nativeStream(Stream) { return nullptr; }
  virtual void copy(std::byte *to, const std::byte *from,
                    const StridedCopy &copy, Stream stream) = 0;

  /// Later work on a stream that waits starts after the work that came before
  /// the event's latest record.
  virtual void record(int event, Stream stream) = 0;
  virtual void wait(int event, Stream stream) = 0;
  /// Returns whether the work before the event's latest record is done. Any
  /// thread may ask, and the call never blocks or fails.
  virtual bool hasReached(int) const { return true; }
  /// Returns when all streams are idle.
  virtual void synchronize() = 0;

  /// Keeps the work that `issue` gives to the streams, and does not run it.
  /// Every other stream must fork from stream 0, and join it again.
  virtual std::shared_ptr<CapturedWork>
  capture(const std::function<void()> &issue);
  /// Puts captured work on stream 0.
  virtual void replay(CapturedWork &work);

  /// Notes the time at which the stream's work so far is done. It may allocate,
  /// and is only for traces.
  virtual void stamp(Stream) { stamps.push_back(Instant::clock::now()); }
  /// Returns the stamped times in the order of the calls, and forgets them. All
  /// streams must be idle.
  virtual std::vector<Instant> takeStamps() {
    return std::exchange(stamps, {});
  }

private:
  /// The stamps of a device that finishes all work before it returns.
  std::vector<Instant> stamps;
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_DEVICE_DEVICE_H
