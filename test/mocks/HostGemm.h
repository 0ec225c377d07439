#ifndef DISTOPT_TEST_MOCKS_HOSTGEMM_H
#define DISTOPT_TEST_MOCKS_HOSTGEMM_H

#include "distopt/Support/DType.h"

namespace distopt::mocks {

/// A batch of matrices as a product sees them, after any transposition.
/// Strides count elements.
struct MatrixView {
  DType type = DType::F32;
  int64_t rows = 0, columns = 0;
  int64_t rowStride = 1, columnStride = 0;
  int64_t batches = 1, batchStride = 0;
  std::byte *data = nullptr;

  int64_t indexOf(int64_t batch, int64_t row, int64_t column) const {
    return (batch * batchStride) + (row * rowStride) + (column * columnStride);
  }
  /// The bytes from the first element to the last.
  int64_t spanBytes() const {
    return (indexOf(batches - 1, rows - 1, columns - 1) + 1) * byteWidth(type);
  }
};

/// `D = activation(alpha * A * B + beta * C + bias)`, worked out in f64.
struct HostGemm {
  MatrixView a, b, c, d;
  double alpha = 1, beta = 0;
  /// The bias is one column, with the length and the type of D's columns.
  std::optional<MatrixView> bias;
  bool relu = false, gelu = false;

  void run() const;
};

} // namespace distopt::mocks

#endif // DISTOPT_TEST_MOCKS_HOSTGEMM_H
