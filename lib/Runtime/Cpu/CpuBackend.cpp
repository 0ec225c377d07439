#include "CpuBackend.h"

#include "CpuDevice.h"
#include "ThreadCommunicator.h"
#include "distopt/Support/CpuFeatures.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/HostMemory.h"
#include "distopt/Support/SharedLibrary.h"
#include "lib/Runtime/Footprint.h"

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
  CpuBackend(const Bundle &bundle, Job &job)
      : manifest(bundle.manifest), job(job), kernels(loadKernels(bundle)),
        cores(coresPerRank(job, manifest.mesh.numRanks())),
        world(job.ownRanks(manifest.mesh.numRanks()).size, /*spin=*/cores > 0) {
  }

  RankResources open(int64_t rank) override {
    std::unique_ptr<Communicator> communicator =
        job.numProcesses() > 1
            ? job.connect()
            : std::make_unique<ThreadCommunicator>(world, rank);
    return {std::make_unique<CpuDevice>(manifest.kernels, kernels,
                                        std::max<int64_t>(cores, 1)),
            std::move(communicator)};
  }

private:
  const Manifest &manifest;
  Job &job;
  std::vector<CpuKernel *> kernels;
  int64_t cores;
  ThreadWorld world;
};

} // namespace

std::unique_ptr<Backend> createCpuBackend(const Bundle &bundle, Job &job) {
  const Manifest &manifest = bundle.manifest;
  std::vector<int64_t> ranks = job.ranksOnThisMachine(manifest.mesh.numRanks());
  Footprint all = Footprint::of(manifest, ranks);
  requireRoom(ranks, all.onDevice() + all.offloaded, availableHostBytes(),
              "this machine", all);
  return std::make_unique<CpuBackend>(bundle, job);
}

} // namespace distopt
