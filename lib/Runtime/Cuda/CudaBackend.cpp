#include "Check.h"
#include "NcclCommunicator.h"
#include "distopt/Runtime/Backend.h"

#include <cstdlib>
#include <regex>

namespace distopt {
namespace {

void requireGpus(int64_t needed) {
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary)
    throw Error("this machine has no NVIDIA driver, or one too old for CUDA ",
                CUDART_VERSION / 1000, "; install one, or compile for the CPU");
  if (status == cudaErrorNoDevice)
    throw Error("CUDA finds no GPU; check CUDA_VISIBLE_DEVICES, or compile for "
                "the CPU");
  check(status, "count the GPUs");
  if (count < needed)
    throw Error("the plan has ", needed, " ranks and each needs its own GPU, ",
                "but CUDA finds only ", count);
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

/// All ranks in this process: rank `n` runs on GPU `n`.
class CudaBackend final : public Backend {
public:
  explicit CudaBackend(const Bundle &bundle) : kernels(bundle) {
    for (int gpu = 0; gpu < bundle.manifest.mesh.numRanks(); ++gpu)
      devices.push_back(std::make_unique<CudaDevice>(gpu, kernels));
    check(ncclGetUniqueId(&id), "start");
  }

  RankResources open(int64_t rank) override {
    std::unique_ptr<CudaDevice> device = std::move(devices.at(rank));
    try {
      device->makeCurrent();
      auto communicator = std::make_unique<NcclCommunicator>(
          *device, id, rank, devices.size(), stop);
      return {std::move(device), std::move(communicator)};
    } catch (const std::exception &error) {
      // The others wait for this rank, and nobody can abort them yet.
      stop.raise(error.what());
      throw;
    }
  }

private:
  CudaKernels kernels;
  StopSignal stop;
  ncclUniqueId id{};
  /// Each is here until its rank takes it.
  std::vector<std::unique_ptr<CudaDevice>> devices;
};

Backend *create(const Bundle &bundle) {
  const Manifest &manifest = bundle.manifest;
  if (manifest.target != "cuda")
    throw Error("the bundle was compiled for ", manifest.target,
                ", so it cannot run on CUDA");
  configureNccl();
  requireGpus(manifest.mesh.numRanks());
  for (int gpu = 0; gpu < manifest.mesh.numRanks(); ++gpu)
    requireRuns(manifest.arch, gpu);
  return new CudaBackend(bundle);
}

} // namespace
} // namespace distopt

distopt::Backend *distoptCreateBackend(const distopt::Bundle &bundle) {
  return distopt::create(bundle);
}
