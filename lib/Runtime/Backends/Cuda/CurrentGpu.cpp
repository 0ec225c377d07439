#include "CurrentGpu.h"

#include "Check.h"
#include "distopt/Support/Error.h"

#include <future>

namespace distopt {

static thread_local int currentGpu = -1;

void makeGpuCurrent(int gpu) {
  check(cudaSetDevice(gpu), concat("use GPU ", gpu));
  currentGpu = gpu;
}

void withGpu(int gpu, const std::function<void()> &work) {
  if (currentGpu == gpu)
    return work();
  std::async(std::launch::async, [&] {
    makeGpuCurrent(gpu);
    work();
  }).get();
}

} // namespace distopt
