#include "CpuBackend.h"

#include "CpuDevice.h"
#include "ThreadCommunicator.h"
#include "distopt/Runtime/CpuFeatures.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/SharedLibrary.h"

#include <algorithm>
#include <sched.h>

namespace distopt {
namespace {

int64_t availableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0)
    return std::max(1U, std::thread::hardware_concurrency());
  return CPU_COUNT(&cores);
}

std::vector<CpuKernel *> loadKernels(const Bundle &bundle) {
  if (bundle.cpuCode)
    return bundle.cpuKernels;
  const Manifest &manifest = bundle.manifest;
  std::vector<std::string> present = hostCpuFeatures();
  for (const std::string &feature : manifest.cpuFeatures)
    if (std::ranges::count(present, feature) == 0)
      throw Error("the bundle's kernels need the CPU feature ", feature,
                  ", which this machine lacks; compile them again here");

  TemporaryFolder folder;
  Path path = folder.path() / Bundle::kCpuKernelsFile;
  writeFile(path, bundle.file(Bundle::kCpuKernelsFile));
  SharedLibrary library(path);
  std::vector<CpuKernel *> kernels;
  kernels.reserve(manifest.kernels.size());
  for (const KernelInfo &kernel : manifest.kernels)
    kernels.push_back(library.get<CpuKernel>(kernel.name));
  return kernels;
}

class CpuBackend final : public Backend {
public:
  explicit CpuBackend(const Bundle &bundle)
      : manifest(bundle.manifest), kernels(loadKernels(bundle)),
        coresPerRank(availableCores() / manifest.mesh.numRanks()),
        world(manifest.mesh.numRanks(), /*spin=*/coresPerRank > 0) {}

  RankResources open(int64_t rank) override {
    return {std::make_unique<CpuDevice>(manifest.kernels, kernels,
                                        std::max<int64_t>(coresPerRank, 1)),
            std::make_unique<ThreadCommunicator>(world, rank)};
  }

private:
  const Manifest &manifest;
  std::vector<CpuKernel *> kernels;
  int64_t coresPerRank;
  ThreadWorld world;
};

} // namespace

std::unique_ptr<Backend> createCpuBackend(const Bundle &bundle) {
  return std::make_unique<CpuBackend>(bundle);
}

} // namespace distopt
