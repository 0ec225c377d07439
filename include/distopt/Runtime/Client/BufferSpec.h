#ifndef DISTOPT_RUNTIME_CLIENT_BUFFERSPEC_H
#define DISTOPT_RUNTIME_CLIENT_BUFFERSPEC_H

#include "distopt/Program/Manifest.h"
#include "distopt/Sharding/TensorShard.h"

namespace distopt {

/// What a buffer holds and where: a program's tensor, apart from the program.
struct BufferSpec {
  BufferSpec(const Manifest &manifest, const TensorInfo &tensor);

  /// Returns whether the rank holds a shard, which may be empty.
  bool isHeldBy(int64_t rank) const;
  /// Returns the size of the rank's shard, or 0 if it holds none.
  int64_t bytesOf(int64_t rank) const;
  /// Returns the global indices of the shard of a rank that holds one.
  TensorShard shardOf(int64_t rank) const;

  /// Returns whether a buffer of `given` can serve as one of this spec as it
  /// is: every rank holds the same bytes, and any indices are within the bound.
  bool accepts(const BufferSpec &given) const;

  TensorInfo tensor;
  /// The mesh of the tensor's layout. It lacks an axis of micro-batches that
  /// the layout does not use, because their number does not move a weight.
  Mesh mesh;
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_CLIENT_BUFFERSPEC_H
