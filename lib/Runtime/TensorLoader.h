#ifndef DISTOPT_LIB_RUNTIME_TENSORLOADER_H
#define DISTOPT_LIB_RUNTIME_TENSORLOADER_H

#include "Executor.h"
#include "Replicas.h"
#include "distopt/TensorIO/TensorPieces.h"

#include <functional>

namespace distopt {

/// Gives one rank's blocks their values. It works on one block at a time, and
/// keeps no host memory between calls.
class TensorLoader {
public:
  TensorLoader(const Manifest &manifest, int64_t rank,
               const RankResources &resources, const Executor &executor);

  /// What `supply` takes from its values. Of weights and state, only the first
  /// replica of each block reads it, and then broadcasts.
  std::optional<TensorShard> blockRead(const TensorInfo &tensor) const;
  /// Throws an `Error` if that block is missing or out of bounds.
  void requireValid(const TensorInfo &tensor, const TensorPieces &values) const;
  /// All ranks make the same calls in the same order, holders or not.
  void supply(const TensorInfo &tensor, const TensorPieces &values);

  /// Draws the values that `original` has if it is not supplied. That is the
  /// tensor itself, or one of which it is a copy.
  void generate(const TensorInfo &tensor, const TensorInfo &original);

  /// Copies this rank's block to its place in the whole tensor.
  void downloadInto(const TensorInfo &tensor, std::span<std::byte> whole) const;

private:
  /// Returns a block's values, for which it may use `staging`.
  using Source = std::function<std::span<const std::byte>(
      const TensorShard &block, std::vector<std::byte> &staging)>;

  TensorShard blockOf(const TensorInfo &tensor) const;
  void upload(const TensorInfo &tensor, DType sourceType, const Source &source);
  int groupOf(const Replicas &replicas);

  const Manifest &manifest;
  int64_t rank;
  Device &device;
  Communicator &communicator;
  const Executor &executor;
  /// A group costs connections and buffers, so the program's own serve where
  /// they fit, and any other is added when it is first needed.
  std::map<Replicas, int> groups;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_TENSORLOADER_H
