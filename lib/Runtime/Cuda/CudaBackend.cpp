#include "Check.h"
#include "NcclCommunicator.h"
#include "distopt/Runtime/Backend.h"
#include "distopt/Support/HostMemory.h"
#include "lib/Runtime/Footprint.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <regex>

namespace distopt {
namespace {

int countGpus() {
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary)
    throw Error("this machine has no NVIDIA driver, or one too old for CUDA ",
                CUDART_VERSION / 1000, "; install one, or compile for the CPU");
  if (status == cudaErrorNoDevice)
    throw Error("CUDA finds no GPU; check CUDA_VISIBLE_DEVICES, or compile for "
                "the CPU");
  check(status, "count the GPUs");
  return count;
}

/// The GPU of this process's first rank. A machine's ranks take its GPUs in
/// order, unless the launcher shows each process only a GPU of its own.
int firstGpu(const Job &job, const std::vector<int64_t> &ranks) {
  int count = countGpus();
  if (job.numProcesses() > 1 && count == 1)
    return 0;
  if (count < std::ssize(ranks))
    throw Error("the plan has ", ranks.size(),
                " ranks on this machine and each needs its own GPU, but CUDA "
                "finds only ",
                count);
  return static_cast<int>(std::ranges::find(ranks, job.process()) -
                          ranks.begin());
}

/// What NCCL and cuBLASLt take comes on top, so a plan that passes narrowly can
/// still fail at its start.
void requireRoomOn(int gpu, const Manifest &manifest, int64_t rank) {
  size_t free = 0, total = 0;
  check(cudaSetDevice(gpu), concat("use GPU ", gpu));
  check(cudaMemGetInfo(&free, &total), "query a GPU");
  Footprint own = Footprint::of(manifest, {rank});
  requireRoom({rank}, own.onDevice(), static_cast<int64_t>(free),
              concat("GPU ", gpu), own);
}

/// Machine code runs on its own major version, from its minor version up. With
/// the suffix `a` it runs on that one version alone.
void requireRuns(const std::string &arch, int gpu) {
  std::smatch parts;
  if (!std::regex_match(arch, parts, std::regex(R"(sm_(\d{1,2})(\d)([af]?))")))
    throw Error("the bundle's architecture \"", arch,
                "\" is not one of CUDA's");
  int major = 0, minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu),
        "query a GPU");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu),
        "query a GPU");
  int codeMinor = std::stoi(parts[2]);
  if (major != std::stoi(parts[1]) || minor < codeMinor ||
      (parts[3] == "a" && minor != codeMinor))
    throw Error("GPU ", gpu, " cannot run code compiled for ", arch,
                "; compile again for sm_", major, minor);
}

/// NCCL takes these settings from the environment alone. The user's own win.
void configureNccl() {
  // A GPU's communicators need one order, and this makes it the host's.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", /*overwrite=*/0);
  // Collectives connect when their group is made, and not within a step.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*overwrite=*/0);
}

class CudaBackend final : public Backend {
public:
  CudaBackend(const Bundle &bundle, Job &job, int gpu)
      : job(job), numRanks(bundle.manifest.mesh.numRanks()),
        own(job.ownRanks(numRanks)), kernels(bundle) {
    while (std::ssize(devices) < own.size)
      devices.push_back(std::make_unique<CudaDevice>(gpu++, kernels));
    if (own.offset == 0)
      check(ncclGetUniqueId(&id), "start");
  }

  RankResources open(int64_t rank) override {
    std::unique_ptr<CudaDevice> device =
        std::move(devices.at(rank - own.offset));
    try {
      if (job.numProcesses() > 1)
        shareId();
      device->makeCurrent();
      auto communicator =
          std::make_unique<NcclCommunicator>(*device, id, rank, numRanks, stop);
      return {std::move(device), std::move(communicator)};
    } catch (const std::exception &error) {
      // The others wait for this rank, and have no communicator to abort yet.
      stop.raise(error.what());
      throw;
    }
  }

  void abort() override { stop.raise("stopped, because a rank has failed"); }

private:
  void shareId() {
    std::string first =
        job.meet("starting NCCL", {id.internal, sizeof id.internal}).front();
    std::memcpy(id.internal, first.data(), sizeof id.internal);
  }

  Job &job;
  int64_t numRanks;
  Interval own;
  CudaKernels kernels;
  StopSignal stop;
  ncclUniqueId id{};
  /// Each is here until its rank takes it.
  std::vector<std::unique_ptr<CudaDevice>> devices;
};

Backend *create(const Bundle &bundle, Job &job) {
  const Manifest &manifest = bundle.manifest;
  if (manifest.target != "cuda")
    throw Error("the bundle was compiled for ", manifest.target,
                ", so it cannot run on CUDA");
  configureNccl();
  std::vector<int64_t> here = job.ranksOnThisMachine(manifest.mesh.numRanks());
  int gpu = firstGpu(job, here);
  Interval own = job.ownRanks(manifest.mesh.numRanks());
  for (int i = 0; i < own.size; ++i) {
    requireRuns(manifest.arch, gpu + i);
    requireRoomOn(gpu + i, manifest, own.offset + i);
  }
  Footprint all = Footprint::of(manifest, here);
  requireRoom(here, all.offloaded, availableHostBytes(), "this machine", all);
  return new CudaBackend(bundle, job, gpu);
}

} // namespace
} // namespace distopt

distopt::Backend *distoptCreateBackend(const distopt::Bundle &bundle,
                                       distopt::Job &job) {
  return distopt::create(bundle, job);
}
