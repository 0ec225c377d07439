#include "distopt/Runtime/CpuFeatures.h"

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

} // namespace distopt
