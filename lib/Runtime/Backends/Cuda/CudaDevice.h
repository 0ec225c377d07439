#ifndef DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_CUDADEVICE_H
#define DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_CUDADEVICE_H

#include "AttentionLibrary.h"
#include "CudaGemm.h"
#include "CudaKernels.h"

#include <map>
#include <mutex>

namespace distopt {

/// One GPU. The thread that uses it calls `makeCurrent` first.
class CudaDevice final : public Device {
public:
  explicit CudaDevice(int number);
  ~CudaDevice() override;

  void makeCurrent() const;
  std::optional<int> gpu() const override { return number; }
  CudaStream &streamOf(Stream stream) { return queues.at(stream).stream; }
  /// Sets what the streams call while the host waits for them.
  void checkWhileWaiting(std::function<void()> check) {
    checkPeers = std::move(check);
  }
  /// What `issue` puts on the stream starts when the work of the last such call
  /// has ended, whichever its stream.
  void takeTurn(Stream stream, const std::function<void(cudaStream_t)> &issue);

  DeviceMemory allocate(int64_t bytes) override;
  DeviceMemory allocateOnHost(int64_t bytes) override;
  void prepareQueues(int streamCount, int eventCount) override;
  void prepareKernels(const Kernels &kernels) override;
  std::shared_ptr<PreparedGemm> prepareGemm(const GemmShape &shape,
                                            int64_t alignment) override;
  std::shared_ptr<PreparedRoutine>
  prepareRoutine(const Routine &routine) override;
  void finishPreparing() override;
  /// Returns memory for a library's first run, which loads its kernels. It
  /// lasts until the device next allocates or prepares.
  std::byte *spareMemory(int64_t bytes);

  cublasLtHandle_t blasHandle() const { return blas.get(); }
  /// Gives each stream a workspace of at least so many bytes.
  void reserveWorkspace(int64_t bytes);
  std::byte *workspaceOf(const CudaStream &stream) const;
  /// Reserves a GEMM's workspace, and loads its kernel.
  void warmUp(const CudaGemm &gemm);
  bool isCapturing() const { return capturing; }

  void upload(std::byte *to, const std::byte *from, int64_t bytes) override;
  void download(std::byte *to, const std::byte *from, int64_t bytes) override;

  void launch(const Kernels &kernels, int kernel,
              std::span<std::byte *const> buffers,
              std::span<const int64_t> scalars, Stream stream) override;
  void gemm(PreparedGemm &prepared, const GemmOperands &operands,
            Stream stream) override;
  void call(PreparedRoutine &prepared, std::span<std::byte *const> buffers,
            std::span<const int64_t> scalars, Stream stream) override;
  void *nativeStream(Stream stream) override {
    return streamOf(stream).forLaunch();
  }
  void copy(std::byte *to, const std::byte *from, const StridedCopy &copy,
            Stream stream) override;

  void record(int event, Stream stream) override;
  void wait(int event, Stream stream) override;
  bool hasReached(int event) const override;
  void synchronize() override;

  std::shared_ptr<CapturedWork>
  capture(const std::function<void()> &issue) override;
  void replay(CapturedWork &work) override;
  /// Destroys all graphs, because NCCL ends a communicator only when no graph
  /// uses it. Any thread may call this.
  void discardGraphs();

  void stamp(Stream stream) override;
  std::vector<Instant> takeStamps() override;

private:
  struct PinnedMemory {
    std::weak_ptr<std::byte> memory;
    int64_t bytes;
  };

  struct Graph final : CapturedWork {
    /// The graph's GEMMs go on using these when the streams get larger ones.
    std::vector<DeviceMemory> workspaces;
    /// An abort resets it, under `graphMutex`.
    std::shared_ptr<std::remove_pointer_t<cudaGraphExec_t>> runnable;
  };

  /// GEMMs on different streams can overlap, so each has its own workspace.
  struct Queue {
    CudaStream stream;
    DeviceMemory workspace;
  };

  cudaStream_t handleOf(Stream stream) { return streamOf(stream).handle(); }
  DeviceMemory reserve(int64_t bytes) const;
  /// Returns whether `allocateOnHost` gave the memory at `data`.
  bool isOnHost(const std::byte *data) const;
  std::shared_ptr<CudaRoutine> prepareAttention(const Routine &routine);
  void releaseSpare();
  void copyWithHost(std::byte *to, const std::byte *from, int64_t bytes,
                    cudaMemcpyKind direction);

  int number;
  int maxPitch = 0;
  bool capturing = false;
  int64_t workspaceBytes = 0;
  Owned<cublasLtHandle_t, cublasLtDestroy> blas;
  /// The key is the shape and the alignment.
  std::map<std::pair<GemmShape, int64_t>, std::weak_ptr<CudaGemm>> gemms;
  /// The operands of the first runs, while a program is prepared.
  DeviceMemory spare;
  int64_t spareBytes = 0;
  std::vector<Queue> queues;
  /// cuDNN is loaded for the first attention, and ends before the streams do.
  std::unique_ptr<AttentionLibrary> attention;
  std::map<Routine, std::weak_ptr<CudaRoutine>> routines;
  std::vector<CudaEvent> events;
  /// The end of the last turn, and its stream unless that is known to be idle.
  CudaEvent turnEnd;
  std::optional<Stream> turnStream;
  /// Events with timing, of which the first `stampsUsed` are recorded.
  std::vector<CudaEvent> stampEvents;
  size_t stampsUsed = 0;
  /// The allocations in host memory, by their first addresses.
  std::map<const std::byte *, PinnedMemory> pinned;
  /// Every launch reuses this list.
  std::vector<void *> arguments;
  /// This is destroyed before the memory above, and with it go the
  /// communicators that it keeps alive, because freeing memory waits for their
  /// work.
  std::function<void()> checkPeers = [] {};
  std::mutex graphMutex;
  std::vector<std::weak_ptr<Graph>> graphs;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_CUDADEVICE_H
