#ifndef DISTOPT_LIB_RUNTIME_CPU_CPUDEVICE_H
#define DISTOPT_LIB_RUNTIME_CPU_CPUDEVICE_H

#include "CpuGemm.h"
#include "distopt/Program/Bundle.h"
#include "lib/Runtime/ThreadTeam.h"

#include <map>

namespace distopt {

/// Runs each piece of work to its end before it returns, so the order in which
/// work is issued stands in for streams and events.
class CpuDevice final : public Device {
public:
  CpuDevice(std::span<const KernelInfo> infos,
            std::span<CpuKernel *const> kernels, int64_t cores);

  std::byte *allocate(int64_t bytes) override;
  std::byte *allocateOnHost(int64_t bytes) override { return allocate(bytes); }
  void prepareQueues(int, int) override {}
  int prepareGemm(const GemmShape &shape, int64_t alignment) override;
  void upload(std::byte *to, const std::byte *from, int64_t bytes) override;
  void download(std::byte *to, const std::byte *from, int64_t bytes) override;
  void launch(int kernel, std::span<std::byte *const> buffers,
              std::span<const int64_t> scalars, Stream) override;
  void gemm(int prepared, const GemmOperands &operands, Stream) override;
  void copy(std::byte *to, const std::byte *from, const StridedCopy &copy,
            Stream) override;
  void record(int, Stream) override {}
  void wait(int, Stream) override {}
  void synchronize() override {}

private:
  /// Calls `work(core, begin, end)` on every core, with shares of `items`.
  template <typename Work>
  void share(int64_t items, const Work &work);

  std::span<const KernelInfo> infos;
  std::span<CpuKernel *const> kernels;
  /// The cores beside the rank's own.
  ThreadTeam helpers;
  std::vector<std::unique_ptr<void, void (*)(void *)>> allocations;
  std::vector<CpuGemm> gemms;
  std::map<GemmShape, int> gemmNumbers;
  /// For each core.
  std::vector<std::vector<std::byte>> gemmScratch;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CPU_CPUDEVICE_H
