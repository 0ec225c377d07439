#ifndef DISTOPT_LIB_RUNTIME_BACKENDS_CPU_CPUBACKEND_H
#define DISTOPT_LIB_RUNTIME_BACKENDS_CPU_CPUBACKEND_H

#include "distopt/Runtime/Backends/Backend.h"

namespace distopt {

/// Returns a back end whose ranks share this machine's cores and memory.
std::unique_ptr<Backend> createCpuBackend(Job &job, int64_t numRanks);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_BACKENDS_CPU_CPUBACKEND_H
