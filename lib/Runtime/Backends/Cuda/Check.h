#ifndef DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_CHECK_H
#define DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_CHECK_H

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <string_view>

namespace distopt {

/// Each overload throws an `Error` that reads "CUDA cannot ACTION: REASON", or
/// the like, unless the status is success.
void check(cudaError_t status, std::string_view action);
void check(cublasStatus_t status, std::string_view action);
void check(ncclResult_t status, std::string_view action);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_CHECK_H
