#ifndef DISTOPT_TENSORIO_TENSORPIECES_H
#define DISTOPT_TENSORIO_TENSORPIECES_H

#include "distopt/Sharding/TensorShard.h"

namespace distopt {

/// Values of a tensor in host memory: all of it, some rows, or the blocks that
/// other ranks once held. Only the bytes that are asked for are touched.
struct TensorPieces {
  struct Piece {
    TensorShard block;
    /// It need not be aligned.
    std::span<const std::byte> data;
  };

  DType type = DType::F32;
  /// No two overlap.
  std::vector<Piece> pieces;

  static TensorPieces whole(DType type, const Shape &shape,
                            std::span<const std::byte> data);
  /// Adds the indices `rows` of dim 0 of a tensor of `shape`.
  void addRows(const Shape &shape, Interval rows,
               std::span<const std::byte> data);

  bool covers(const TensorShard &block) const;
  /// Gathers a block that they cover.
  void copyOut(const TensorShard &block, std::byte *to) const;
  /// The same into `staging`, unless the bytes lie together in one piece.
  std::span<const std::byte> cut(const TensorShard &block,
                                 std::vector<std::byte> &staging) const;
};

} // namespace distopt

#endif // DISTOPT_TENSORIO_TENSORPIECES_H
