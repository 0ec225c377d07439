#ifndef DISTOPT_SHARDING_TENSORSHARD_H
#define DISTOPT_SHARDING_TENSORSHARD_H

#include "distopt/Sharding/Layout.h"

namespace distopt {

/// Moves `rows` runs of `bytes` each. Offsets and strides are in bytes, and a
/// stride is at least `bytes`.
struct StridedCopy {
  int64_t fromOffset = 0;
  int64_t toOffset = 0;
  int64_t bytes = 0;
  int64_t rows = 1;
  int64_t fromStride = 0;
  int64_t toStride = 0;

  static StridedCopy contiguous(int64_t bytes) {
    return {0, 0, bytes, 1, bytes, bytes};
  }

  /// Does the copy in host memory.
  void run(std::byte *to, const std::byte *from) const;
};

/// A part of a tensor: the product of some ascending runs of global indices on
/// each dim. In memory its elements are dense and row-major.
struct TensorShard {
  std::vector<std::vector<Interval>> dims;

  static TensorShard all(const Shape &shape);
  /// Returns the shard that the rank at `at` holds.
  static TensorShard of(const Layout &layout, const Mesh &mesh,
                        const Coordinates &at);

  Shape shape() const;
  int64_t numElements() const { return product(shape()); }
  TensorShard intersect(const TensorShard &other) const;

  /// Returns the copies that bring this shard's elements from the memory of
  /// `from` to the memory of `to`. Both must contain this shard.
  std::vector<StridedCopy> copies(const TensorShard &from,
                                  const TensorShard &to,
                                  int64_t elementBytes) const;

  auto operator<=>(const TensorShard &) const = default;
};

} // namespace distopt

#endif // DISTOPT_SHARDING_TENSORSHARD_H
