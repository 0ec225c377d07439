// Shows the first GPU as several, so that every rank of a plan runs on it.

#include <cuda_runtime_api.h>
#include <dlfcn.h>

namespace {

constexpr int kShownDevices = 16;

/// Returns the CUDA runtime's own function of that name.
template <typename Function>
Function *original(const char *name) {
  return reinterpret_cast<Function *>(dlsym(RTLD_NEXT, name));
}

} // namespace

cudaError_t cudaGetDeviceCount(int *count) {
  cudaError_t status = original<decltype(cudaGetDeviceCount)>(__func__)(count);
  if (status == cudaSuccess)
    *count = kShownDevices;
  return status;
}

cudaError_t cudaSetDevice(int /*device*/) {
  return original<decltype(cudaSetDevice)>(__func__)(0);
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attr,
                                   int /*device*/) {
  return original<decltype(cudaDeviceGetAttribute)>(__func__)(value, attr, 0);
}
