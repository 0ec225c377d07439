#include "CpuBackend.h"

#include "CpuDevice.h"
#include "ThreadCommunicator.h"
#include "distopt/Support/CpuFeatures.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/HostMemory.h"
#include "distopt/Support/SharedLibrary.h"

#include <algorithm>

namespace distopt {
namespace {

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

/// A launcher may have bound this process to cores of its own, or not at all.
int64_t coresPerRank(const Job &job, int64_t numRanks) {
  if (job.numProcesses() == 1)
    return availableCores() / numRanks;
  return std::min(availableCores(), std::thread::hardware_concurrency() /
                                        std::ssize(job.neighbours()));
}

class CpuBackend final : public Backend {
public:
  CpuBackend(Job &job, int64_t numRanks)
      : job(job), ranksHere(job.ranksOnThisMachine(numRanks)),
        cores(coresPerRank(job, numRanks)),
        world(job.ownRanks(numRanks).size, /*spin=*/cores > 0) {}

  RankResources open(int64_t rank) override {
    std::unique_ptr<Communicator> communicator =
        job.numProcesses() > 1
            ? job.connect()
            : std::make_unique<ThreadCommunicator>(world, rank);
    return {std::make_unique<CpuDevice>(std::max<int64_t>(cores, 1)),
            std::move(communicator)};
  }

  void requireRoom(const FootprintOfRank &footprintOf) const override {
    Footprint all = Footprint::sum(ranksHere, footprintOf);
    all.requireFits(ranksHere, all.onDevice() + all.offloaded,
                    availableHostBytes(), "this machine");
  }

  std::unique_ptr<Kernels> load(const Bundle &bundle) const override {
    return std::make_unique<CpuKernels>(bundle.manifest.kernels,
                                        loadKernels(bundle));
  }

private:
  Job &job;
  std::vector<int64_t> ranksHere;
  int64_t cores;
  ThreadWorld world;
};

} // namespace

std::unique_ptr<Backend> createCpuBackend(Job &job, int64_t numRanks) {
  return std::make_unique<CpuBackend>(job, numRanks);
}

} // namespace distopt
