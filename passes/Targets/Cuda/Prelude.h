#ifndef DISTOPT_PASSES_TARGETS_CUDA_PRELUDE_H
#define DISTOPT_PASSES_TARGETS_CUDA_PRELUDE_H

#include <string>
#include <string_view>

namespace distopt {

/// Returns `kernels`, preceded by the headers and device functions that it
/// uses.
std::string withCudaPrelude(std::string_view kernels);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_CUDA_PRELUDE_H
