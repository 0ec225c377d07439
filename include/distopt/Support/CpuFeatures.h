#ifndef DISTOPT_SUPPORT_CPUFEATURES_H
#define DISTOPT_SUPPORT_CPUFEATURES_H

#include <string>
#include <vector>

namespace distopt {

/// Of the instruction sets that CPU kernels may use, those that this machine
/// has, by LLVM's names. The compiler enables these and no others, so that the
/// runtime can tell without LLVM whether a bundle will run.
std::vector<std::string> hostCpuFeatures();

/// Those on which this process may run.
int64_t availableCores();

} // namespace distopt

#endif // DISTOPT_SUPPORT_CPUFEATURES_H
