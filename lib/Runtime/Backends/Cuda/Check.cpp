#include "Check.h"

#include "distopt/Support/Error.h"

namespace distopt {

void check(cudaError_t status, std::string_view action) {
  if (status != cudaSuccess)
    throw Error("CUDA cannot ", action, ": ", cudaGetErrorString(status));
}

void check(cublasStatus_t status, std::string_view action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error("cuBLASLt cannot ", action, ": ",
                cublasLtGetStatusString(status));
}

void check(ncclResult_t status, std::string_view action) {
  if (status == ncclSuccess)
    return;
  // The status names only a class of failures; NCCL's last warning has the
  // cause.
  std::string_view cause = ncclGetLastError(nullptr);
  throw Error("NCCL cannot ", action, ": ", ncclGetErrorString(status),
              cause.empty() ? "" : ": ", cause);
}

} // namespace distopt
