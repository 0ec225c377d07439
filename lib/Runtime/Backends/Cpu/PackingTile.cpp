#include "GemmTile.h"

#include <dnnl.h>

namespace distopt {
namespace {

/// oneDNN's `sgemm`, which copies panels of its operands into the cache.
class PackingTile final : public GemmTile {
public:
  explicit PackingTile(GemmShape shape) : shape(std::move(shape)) {}

  size_t scratchBytes() const override { return 0; }

  bool run(int, const GemmOperands &operands, std::byte *) override {
    MatrixStorage a = shape.a.storage(shape.m, shape.k),
                  b = shape.b.storage(shape.k, shape.n);
    return dnnl_sgemm(
               a.isRowMajor ? 'N' : 'T', b.isRowMajor ? 'N' : 'T', shape.m,
               shape.n, shape.k, 1, reinterpret_cast<const float *>(operands.a),
               a.pitch, reinterpret_cast<const float *>(operands.b), b.pitch,
               shape.accumulate ? 1 : 0, reinterpret_cast<float *>(operands.c),
               shape.c.rowStride) == dnnl_success;
  }

private:
  GemmShape shape;
};

/// Whether lines that are so many floats apart compete for a few cache sets.
bool collides(int64_t stride) { return stride % 512 == 0; }

bool gainsWhenTransposed(const GemmShape &shape) {
#ifdef __x86_64__
  if (__builtin_cpu_is("amd"))
    return true;
#endif
  return collides(shape.b.rowStride) && !collides(shape.a.columnStride);
}

} // namespace

std::unique_ptr<GemmTile> makePackingTile(const GemmShape &shape) {
  return std::make_unique<PackingTile>(shape);
}

bool gainsByPacking(const GemmShape &shape) {
  constexpr int64_t kLeastSide = 128;
  const GemmShape::Matrix &a = shape.a, &b = shape.b;
  if (shape.inputType != DType::F32 || shape.hasBias ||
      shape.activation != Activation::None ||
      std::min({shape.m, shape.n, shape.k}) < kLeastSide ||
      b.columnStride != 1 || b.rowStride < shape.n)
    return false;
  return a.columnStride == 1
             ? a.rowStride >= shape.k
             : a.columnStride >= shape.m && gainsWhenTransposed(shape);
}

} // namespace distopt
