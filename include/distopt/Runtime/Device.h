#ifndef DISTOPT_RUNTIME_DEVICE_H
#define DISTOPT_RUNTIME_DEVICE_H

#include "distopt/Sharding/Blocks.h"
#include "distopt/Support/DType.h"

#include <chrono>
#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace distopt {

/// Numbers a queue of one rank's work. Work on a stream runs in order; work on
/// different streams is ordered only by events. Stream 0 is the default.
using Stream = int;

using Instant = std::chrono::steady_clock::time_point;

/// Every allocation, and every buffer that the compiler places in one, starts
/// at a multiple of this. A view into a buffer may be less aligned.
constexpr int64_t kBufferAlignment = 256;

/// What a device needs to know to launch a generated kernel.
struct KernelInfo {
  std::string name;
  /// How many independent items the kernel has. A CPU kernel is called with a
  /// range of them. A CUDA kernel is launched with one block for each.
  int64_t items = 1;
  /// On the CPU, the elements that one item works on, by which a device judges
  /// whether threads pay. On CUDA, the threads in a block.
  int64_t itemSize = 1;
};

/// `C = A * B`, or `C += A * B`, for every index of the batch dims. Strides
/// count elements. Every size is positive, and each matrix is row-major or
/// column-major, so one of its two strides is 1. C is row-major.
struct GemmShape {
  struct Matrix {
    int64_t rowStride = 0;
    int64_t columnStride = 1;
    /// May be 0 for A and B, which repeats the matrix.
    Shape batchStrides;

    auto operator<=>(const Matrix &) const = default;
  };

  DType type = DType::F32;
  Shape batch;
  int64_t m = 1, n = 1, k = 1;
  Matrix a, b, c;
  bool accumulate = false;

  int64_t flops() const { return 2 * product(batch) * m * n * k; }
  auto operator<=>(const GemmShape &) const = default;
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
  /// Does the costly set-up of a GEMM, and returns a number for `gemm`.
  /// `alignment` is that of the three matrices' addresses, in bytes.
  virtual int prepareGemm(const GemmShape &shape, int64_t alignment) = 0;

  /// Both wait for earlier work on stream 0, and are done when they return.
  virtual void upload(std::byte *to, const std::byte *from, int64_t bytes) = 0;
  virtual void download(std::byte *to, const std::byte *from,
                        int64_t bytes) = 0;

  /// Runs the bundle's kernel number `kernel`.
  virtual void launch(int kernel, std::span<std::byte *const> buffers,
                      std::span<const int64_t> scalars, Stream stream) = 0;
  virtual void gemm(int prepared, const std::byte *a, const std::byte *b,
                    std::byte *c, Stream stream) = 0;
  virtual void copy(std::byte *to, const std::byte *from,
                    const StridedCopy &copy, Stream stream) = 0;

  /// Later work on a stream that waits starts after the work that came before
  /// the event's latest record.
  virtual void record(int event, Stream stream) = 0;
  virtual void wait(int event, Stream stream) = 0;
  /// Returns when all streams are idle.
  virtual void synchronize() = 0;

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
