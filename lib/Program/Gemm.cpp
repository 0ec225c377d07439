#include "distopt/Program/Gemm.h"

#include "distopt/Support/Error.h"

#include <algorithm>

namespace distopt {

/// The stride of a dim of size 1 means nothing, but BLAS still wants a pitch of
/// at least the length.
MatrixStorage GemmShape::Matrix::storage(int64_t rows, int64_t columns) const {
  int64_t rowPitch = rows == 1 ? columns : rowStride;
  if ((columns == 1 || columnStride == 1) && rowPitch >= columns)
    return {true, columns, rows, rowPitch};
  int64_t columnPitch = columns == 1 ? rows : columnStride;
  if ((rows == 1 || rowStride == 1) && columnPitch >= rows)
    return {false, rows, columns, columnPitch};
  throw Error("a ", rows, " by ", columns, " matrix with strides ", rowStride,
              " and ", columnStride, " is neither row-major nor column-major");
}

double GemmShape::bytes() const {
  auto elementsOf = [&](const Matrix &matrix, double rows, double columns) {
    for (size_t dim = 0; dim < batch.size(); ++dim)
      rows *= matrix.batchStrides.at(dim) == 0 ? 1 : batch[dim];
    return rows * columns;
  };
  return (elementsOf(a, m, k) + elementsOf(b, k, n)) * byteWidth(inputType) +
         elementsOf(c, m, n) * byteWidth(resultType) * (accumulate ? 2 : 1);
}

bool GemmShape::suitsTensorCores() const {
  auto isAligned = [](const Matrix &matrix, int64_t rows, int64_t columns,
                      DType type) {
    int64_t dense = matrix.columnStride == 1 ? columns : rows;
    return dense * byteWidth(type) % 16 == 0 &&
           std::max(matrix.rowStride, matrix.columnStride) * byteWidth(type) %
                   16 ==
               0;
  };
  return byteWidth(inputType) > 2 ||
         (isAligned(a, m, k, inputType) && isAligned(b, k, n, inputType) &&
          isAligned(c, m, n, resultType));
}

} // namespace distopt
