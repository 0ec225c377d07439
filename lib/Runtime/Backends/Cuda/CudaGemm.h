#ifndef DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_CUDAGEMM_H
#define DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_CUDAGEMM_H

#include "Cublas.h"
#include "CudaStream.h"
#include "distopt/Runtime/Device/Device.h"

#include <array>

namespace distopt {

/// One GEMM shape, with the cuBLASLt algorithm chosen for it.
class CudaGemm final : public PreparedGemm {
public:
  /// `alignment` is that of the operands' addresses, in bytes.
  CudaGemm(cublasLtHandle_t handle, const GemmShape &shape, int64_t alignment,
           bool isResizable = false);

  /// Sets the sizes of later runs of a resizable GEMM, which has no batch. The
  /// algorithm stays, so that no step loads a kernel.
  void resize(int64_t m, int64_t k);

  int64_t workspaceBytes() const {
    return std::max<int64_t>(choice.workspaceSize,
                             rest ? rest->workspaceBytes() : 0);
  }
  /// These return the bytes from the first element to the last: of the widest
  /// of A, B and the bias, and of C.
  int64_t widestInputBytes() const { return widestInput; }
  int64_t resultBytes() const { return resultSpan; }

  /// No other stream may be using `workspace`.
  void run(const GemmOperands &operands, std::byte *workspace,
           CudaStream &stream) const;

private:
  /// Where the matrices of one call start, in bytes.
  struct Offsets {
    int64_t a, b, c;
  };

  void describe(const GemmShape &shape, int64_t alignment);
  void setBias(const std::byte *bias) const;
  void chooseAlgorithm(int64_t alignment, bool isResizable);

  cublasLtHandle_t handle;
  /// The type in which the products are summed.
  DType computeType;
  bool accumulate, hasBias;
  int64_t widestInput, resultSpan;
  cublas::Operation operation;
  std::array<MatrixStorage, 3> storages{};
  cublas::MatrixLayout aLayout, bLayout, cLayout;
  /// One call covers one batch dim; there is a call for each index of the rest.
  std::vector<Offsets> calls;
  cublasLtMatmulHeuristicResult_t choice{};
  /// If the batch is too long for one call, this GEMM does what is left over
  /// from the equal calls, and starts at `restStart`.
  std::unique_ptr<CudaGemm> rest;
  Offsets restStart{};
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_CUDAGEMM_H
