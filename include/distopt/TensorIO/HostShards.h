#ifndef DISTOPT_TENSORIO_HOSTSHARDS_H
#define DISTOPT_TENSORIO_HOSTSHARDS_H

#include "distopt/Sharding/TensorShard.h"

namespace distopt {

/// The values of a tensor in host memory: the global tensor, some rows, or the
/// shards that other ranks once held. Only the bytes that are asked for are
/// touched.
struct HostShards {
  struct Shard {
    TensorShard indices;
    /// The data need not be aligned.
    std::span<const std::byte> data;
  };

  DType type = DType::F32;
  /// No two shards overlap.
  std::vector<Shard> shards;

  static HostShards global(DType type, const Shape &shape,
                           std::span<const std::byte> data);
  /// Adds the indices `rows` of dim 0 of a tensor of `shape`.
  void addRows(const Shape &shape, Interval rows,
               std::span<const std::byte> data);

  bool covers(const TensorShard &wanted) const;
  /// Returns the elements of `wanted`, which the shards must cover. It gathers
  /// them in `staging`, unless they lie together in one shard.
  std::span<const std::byte> extract(const TensorShard &wanted,
                                     std::vector<std::byte> &staging) const;
};

} // namespace distopt

#endif // DISTOPT_TENSORIO_HOSTSHARDS_H
