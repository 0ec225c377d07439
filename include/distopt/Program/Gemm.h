#ifndef DISTOPT_PROGRAM_GEMM_H
#define DISTOPT_PROGRAM_GEMM_H

#include "distopt/Support/DType.h"
#include "distopt/Support/Shape.h"

namespace distopt {

/// What a GEMM does last to each element.
enum class Activation : uint8_t {
  None,
  /// `x > 0 ? x : 0`, which makes 0 of NaN, as cuBLASLt's does.
  Relu,
  /// The approximation by tanh.
  Gelu,
};

/// `C = activation(A * B + C + bias)`, for every index of the batch dims. Each
/// term after the product is optional. Sums are in f32, or in f64 for f64, and
/// are rounded to the result's type once, at the end.
///
/// Strides count elements. Every size is positive, and each matrix is row-major
/// or column-major, so one of its two strides is 1. C is row-major.
struct GemmShape {
  struct Matrix {
    int64_t rowStride = 0;
    int64_t columnStride = 1;
    /// May be 0 for A and B, which repeats the matrix.
    Shape batchStrides;

    auto operator<=>(const Matrix &) const = default;
  };

  /// That of A and B, and that of C and the bias.
  DType inputType = DType::F32, resultType = DType::F32;
  Shape batch;
  int64_t m = 1, n = 1, k = 1;
  Matrix a, b, c;
  bool accumulate = false;
  /// The bias is a dense vector of `n` elements, and the same for every row.
  bool hasBias = false;
  Activation activation = Activation::None;

  /// Floats give their own type, and those of 16 bits may give f32.
  bool hasValidTypes() const {
    return isFloat(inputType) &&
           (resultType == inputType ||
            (resultType == DType::F32 && byteWidth(inputType) == 2));
  }
  int64_t flops() const { return product(Shape{2, product(batch), m, n, k}); }
  auto operator<=>(const GemmShape &) const = default;
};

} // namespace distopt

#endif // DISTOPT_PROGRAM_GEMM_H
