#include "distopt/Support/CpuFeatures.h"

#include <sched.h>
#include <thread>

namespace distopt {

std::vector<std::string> hostCpuFeatures() {
  std::vector<std::string> features;
#ifdef __x86_64__
  // The builtin takes only literals.
#define DISTOPT_CHECK_FEATURE(name)                                            \
  if (__builtin_cpu_supports(name))                                            \
  features.emplace_back(name)
  DISTOPT_CHECK_FEATURE("sse4.2");
  DISTOPT_CHECK_FEATURE("avx");
  DISTOPT_CHECK_FEATURE("avx2");
  DISTOPT_CHECK_FEATURE("fma");
  DISTOPT_CHECK_FEATURE("f16c");
  DISTOPT_CHECK_FEATURE("avx512f");
  DISTOPT_CHECK_FEATURE("avx512dq");
  DISTOPT_CHECK_FEATURE("avx512bw");
  DISTOPT_CHECK_FEATURE("avx512vl");
#undef DISTOPT_CHECK_FEATURE
#endif
  return features;
}

int64_t availableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0)
    return std::max(1U, std::thread::hardware_concurrency());
  return CPU_COUNT(&cores);
}

} // namespace distopt
