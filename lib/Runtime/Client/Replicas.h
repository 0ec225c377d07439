#ifndef DISTOPT_LIB_RUNTIME_CLIENT_REPLICAS_H
#define DISTOPT_LIB_RUNTIME_CLIENT_REPLICAS_H

#include "distopt/Program/Manifest.h"

namespace distopt {

/// Sorts the ranks into groups that hold the same shard of a tensor. On `dp` 2
/// x `mp` 2, a weight that `mp` shards has the groups {0, 2} and {1, 3}. A tied
/// weight also has replicas on its other stages.
class Replicas {
public:
  /// `mesh` is that of the tensor's layout.
  Replicas(const Mesh &mesh, const TensorInfo &tensor);
  Replicas(const Manifest &manifest, const TensorInfo &tensor)
      : Replicas(manifest.meshOf(tensor), tensor) {}

  /// Returns how many ranks hold each shard.
  int64_t count() const;
  /// Returns the first rank that holds the same shard as `rank`, which must
  /// hold the tensor.
  int64_t firstOf(int64_t rank) const;
  /// Returns the first replica, and then the others. The groups partition all
  /// ranks of the job: a rank that is in no other is alone in its own.
  std::vector<int64_t> groupOf(int64_t rank) const;

  auto operator<=>(const Replicas &) const = default;

private:
  Mesh mesh;
  /// The axes that replicate the tensor. They are sorted, since their order
  /// does not change who is in a group, or first.
  Axes axes;
  /// The stages of a tensor that is on several. Otherwise it is empty.
  std::vector<int64_t> tiedStages;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CLIENT_REPLICAS_H
