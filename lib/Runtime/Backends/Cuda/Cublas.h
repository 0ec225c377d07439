#ifndef DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_CUBLAS_H
#define DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_CUBLAS_H

#include "Check.h"
#include "Owned.h"
#include "distopt/Program/Gemm.h"

/// cuBLASLt's descriptors of a GEMM.
///
/// cuBLASLt is column-major, and a row-major matrix read that way is its own
/// transpose. So it is asked for `C' = B' * A'`, with the operands swapped. Its
/// bias has an element for each row of its result, which is a column of ours.
namespace distopt::cublas {

using MatrixLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Preference =
    Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

constexpr std::string_view kDescribe = "describe a GEMM";

/// Returns CUDA's name for a float type.
cudaDataType_t cudaType(DType type);

/// Calls one of cuBLASLt's `...SetAttribute` functions.
template <typename Setter, typename Object, typename Attribute, typename Value>
void set(Setter setter, const Object &object, Attribute attribute,
         Value value) {
  check(setter(object.get(), attribute, static_cast<const void *>(&value),
               sizeof value),
        kDescribe);
}

Operation createOperation(const GemmShape &shape);
/// `alignment` is that of the operands' addresses, in bytes.
Preference createPreference(int64_t alignment, bool maySplitSums);
/// Returns the heuristic's first choice, or throws that it cannot do `action`.
cublasLtMatmulHeuristicResult_t
chooseFor(cublasLtHandle_t handle, const Operation &operation,
          const MatrixLayout &a, const MatrixLayout &b, const MatrixLayout &c,
          const Preference &preference, std::string_view action);

} // namespace distopt::cublas

#endif // DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_CUBLAS_H
