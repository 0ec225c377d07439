#include "HostGemm.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace distopt::mocks {
namespace {

/// One matrix of the batch, dense and column-major.
std::vector<double> pack(const MatrixView &view, int64_t batch) {
  std::vector<double> packed;
  packed.reserve(view.rows * view.columns);
  for (int64_t column = 0; column < view.columns; ++column)
    for (int64_t row = 0; row < view.rows; ++row)
      packed.push_back(
          loadElement(view.type, view.data, view.indexOf(batch, row, column)));
  return packed;
}

double geluByTanh(double x) {
  double inner =
      std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * std::pow(x, 3)));
  return x * (1 + std::tanh(inner)) / 2;
}

} // namespace

void HostGemm::run() const {
  std::vector<double> sums(d.rows);
  for (int64_t batch = 0; batch < d.batches; ++batch) {
    std::vector<double> left = pack(a, batch), right = pack(b, batch);
    for (int64_t column = 0; column < d.columns; ++column) {
      std::ranges::fill(sums, 0);
      for (int64_t inner = 0; inner < a.columns; ++inner) {
        double factor = right[(column * b.rows) + inner];
        for (int64_t row = 0; row < d.rows; ++row)
          sums[row] += left[(inner * a.rows) + row] * factor;
      }
      for (int64_t row = 0; row < d.rows; ++row) {
        double value = alpha * sums[row];
        // With a beta of 0, C is not read, and may hold anything.
        if (beta != 0)
          value +=
              beta * loadElement(c.type, c.data, c.indexOf(batch, row, column));
        if (bias)
          value += loadElement(bias->type, bias->data, row);
        // As on a GPU, the maximum discards NaN.
        if (relu)
          value = std::fmax(value, 0);
        if (gelu)
          value = geluByTanh(value);
        storeElement(d.type, d.data, d.indexOf(batch, row, column), value);
      }
    }
  }
}

} // namespace distopt::mocks
