#ifndef DISTOPT_PROGRAM_GEMM_H
#define DISTOPT_PROGRAM_GEMM_H

#include "distopt/Support/DType.h"
#include "distopt/Support/Shape.h"

namespace distopt {

/// The function that a GEMM's epilogue applies last to each element.
enum class Activation : uint8_t {
  None,
  /// `x > 0 ? x : 0`, which turns NaN into 0, as cuBLASLt's ReLU does.
  Relu,
  /// GELU in its approximation by tanh.
  Gelu,
};

/// A matrix as BLAS describes it: `lines` runs of `length` elements, `pitch`
/// apart.
struct MatrixStorage {
  bool isRowMajor;
  int64_t length, lines, pitch;
};

/// `C = activation(A * B + C + bias)`, for every index of the batch dims. Each
/// term after the product is optional. Sums are in f32, or in f64 for f64, and
/// are rounded to the result's type once, at the end.
///
/// Strides count elements. Every size is positive, except that `k` may be 0
/// under `accumulate`, and the executor then skips the GEMM. Each matrix is
/// row-major or column-major, so one of its two strides is 1. C is row-major.
struct GemmShape {
  struct Matrix {
    int64_t rowStride = 0;
    int64_t columnStride = 1;
    /// A batch stride of A or B may be 0, which repeats the matrix.
    Shape batchStrides;

    MatrixStorage storage(int64_t rows, int64_t columns) const;
    auto operator<=>(const Matrix &) const = default;
  };

  /// A and B have the input type, and C and the bias have the result type.
  DType inputType = DType::F32, resultType = DType::F32;
  Shape batch;
  int64_t m = 1, n = 1, k = 1;
  Matrix a, b, c;
  bool accumulate = false;
  /// The bias is a dense vector of `n` elements, and the same for every row.
  bool hasBias = false;
  Activation activation = Activation::None;

  /// Float inputs give a result of their own type, and 16-bit floats may also
  /// give f32.
  bool hasValidTypes() const {
    return isFloat(inputType) &&
           (resultType == inputType ||
            (resultType == DType::F32 && byteWidth(inputType) == 2));
  }
  int64_t flops() const { return product(Shape{2, product(batch), m, n, k}); }
  /// The bytes that the GEMM reads and writes. A matrix that repeats counts
  /// once.
  double bytes() const;
  /// Whether the operands have over 16 bits, or else have rows of whole 16
  /// bytes.
  bool suitsTensorCores() const;
  auto operator<=>(const GemmShape &) const = default;
};

} // namespace distopt

#endif // DISTOPT_PROGRAM_GEMM_H
