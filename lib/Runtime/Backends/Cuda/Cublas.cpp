#include "Cublas.h"

#include "distopt/Support/Error.h"

namespace distopt::cublas {

cudaDataType_t cudaType(DType type) {
  switch (type) {
  case DType::F16:
    return CUDA_R_16F;
  case DType::BF16:
    return CUDA_R_16BF;
  case DType::F64:
    return CUDA_R_64F;
  default:
    return CUDA_R_32F;
  }
}

static uint32_t epilogueOf(const GemmShape &shape) {
  switch (shape.activation) {
  case Activation::Relu:
    return shape.hasBias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  case Activation::Gelu:
    return shape.hasBias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  case Activation::None:
    break;
  }
  return shape.hasBias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

Operation createOperation(const GemmShape &shape) {
  MatrixStorage a = shape.a.storage(shape.m, shape.k),
                b = shape.b.storage(shape.k, shape.n);
  // CUBLAS_COMPUTE_32F keeps the full f32 mantissa: it never uses TF32.
  bool isDouble = shape.inputType == DType::F64;
  cublasLtMatmulDesc_t created = nullptr;
  check(cublasLtMatmulDescCreate(
            &created, isDouble ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
            isDouble ? CUDA_R_64F : CUDA_R_32F),
        kDescribe);
  Operation operation(created);
  set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA,
      b.isRowMajor ? CUBLAS_OP_N : CUBLAS_OP_T);
  set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSB,
      a.isRowMajor ? CUBLAS_OP_N : CUBLAS_OP_T);
  set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
      epilogueOf(shape));
  return operation;
}

Preference createPreference(int64_t alignment, bool maySplitSums) {
  // NVIDIA advises this for Hopper. Only what the algorithms use is allocated.
  constexpr uint64_t kMaxWorkspaceBytes = uint64_t{32} << 20;
  cublasLtMatmulPreference_t created = nullptr;
  check(cublasLtMatmulPreferenceCreate(&created), kDescribe);
  Preference preference(created);
  auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    set(cublasLtMatmulPreferenceSetAttribute, preference, name, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspaceBytes);
  // The other schemes of split-K round partial sums to the output's type.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         static_cast<uint32_t>(maySplitSums
                                   ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                   : CUBLASLT_REDUCTION_SCHEME_NONE));
  for (auto name : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    prefer(name, static_cast<uint32_t>(alignment));
  return preference;
}

cublasLtMatmulHeuristicResult_t
chooseFor(cublasLtHandle_t handle, const Operation &operation,
          const MatrixLayout &a, const MatrixLayout &b, const MatrixLayout &c,
          const Preference &preference, std::string_view action) {
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  check(cublasLtMatmulAlgoGetHeuristic(handle, operation.get(), b.get(),
                                       a.get(), c.get(), c.get(),
                                       preference.get(), 1, &choice, &found),
        action);
  check(found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : choice.state, action);
  return choice;
}

} // namespace distopt::cublas
