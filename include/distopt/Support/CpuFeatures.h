#ifndef DISTOPT_SUPPORT_CPUFEATURES_H
#define DISTOPT_SUPPORT_CPUFEATURES_H

#include <string>
#include <vector>

namespace distopt {

/// Returns LLVM's names of the instruction sets that this machine has and that
/// CPU kernels may use. The compiler enables these and no others, so that the
/// runtime can tell without LLVM whether a bundle will run.
std::vector<std::string> hostCpuFeatures();

/// Returns the number of cores on which this process may run.
int64_t availableCores();

} // namespace distopt

#endif // DISTOPT_SUPPORT_CPUFEATURES_H
