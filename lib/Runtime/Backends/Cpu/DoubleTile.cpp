#include "GemmTile.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace distopt {
namespace {

double activate(Activation activation, double x) {
  using namespace std::numbers;
  if (activation == Activation::Gelu)
    return 0.5 * x *
           (1 + std::tanh(sqrt2 * inv_sqrtpi * (x + 0.044715 * x * x * x)));
  return activation == Activation::None || x > 0 ? x : 0;
}

/// Works through B in strips that are so narrow that the sums of one row stay
/// in registers. Each strip is first made dense.
class DoubleTile final : public GemmTile {
public:
  explicit DoubleTile(GemmShape shape) : shape(std::move(shape)) {}

  size_t scratchBytes() const override { return shape.k * sizeof(Row); }

  bool run(int, const GemmOperands &operands, std::byte *scratch) override {
    const auto *a = reinterpret_cast<const double *>(operands.a);
    const auto *b = reinterpret_cast<const double *>(operands.b);
    const auto *bias = reinterpret_cast<const double *>(operands.bias);
    auto *c = reinterpret_cast<double *>(operands.c);
    auto *strip = reinterpret_cast<Row *>(scratch);
    for (int64_t first = 0; first < shape.n; first += kWidth) {
      int64_t width = std::min(kWidth, shape.n - first);
      gather(b + first * shape.b.columnStride, width, strip);
      for (int64_t row = 0; row < shape.m; ++row) {
        Row sums = multiply(a + row * shape.a.rowStride, strip);
        for (int64_t i = 0; i < width; ++i) {
          double &result = c[row * shape.c.rowStride + first + i];
          result = activate(shape.activation,
                            sums[i] + (shape.accumulate ? result : 0) +
                                (shape.hasBias ? bias[first + i] : 0));
        }
      }
    }
    return true;
  }

private:
  static constexpr int64_t kWidth = 16;
  using Row = std::array<double, kWidth>;

  void gather(const double *b, int64_t width, Row *strip) const {
    for (int64_t k = 0; k < shape.k; ++k)
      for (int64_t i = 0; i < kWidth; ++i)
        strip[k][i] =
            i < width ? b[k * shape.b.rowStride + i * shape.b.columnStride] : 0;
  }

  Row multiply(const double *row, const Row *strip) const {
    Row sums{};
    for (int64_t k = 0; k < shape.k; ++k)
      for (int64_t i = 0; i < kWidth; ++i)
        sums[i] += row[k * shape.a.columnStride] * strip[k][i];
    return sums;
  }

  GemmShape shape;
};

} // namespace

std::unique_ptr<GemmTile> makeDoubleTile(const GemmShape &shape) {
  return std::make_unique<DoubleTile>(shape);
}

} // namespace distopt
