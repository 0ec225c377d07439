#ifndef DISTOPT_LIB_RUNTIME_REPLICAS_H
#define DISTOPT_LIB_RUNTIME_REPLICAS_H

#include "distopt/Program/Manifest.h"

namespace distopt {

/// Sorts the ranks into groups that hold the same block of a tensor. Tensors
/// whose groups are the same compare equal, even on different stages, so that
/// they can share a communicator.
class Replicas {
public:
  Replicas(const Manifest &manifest, const TensorInfo &tensor);
  /// The groups of a collective over `axes`.
  Replicas(Mesh mesh, Axes axes);

  /// How many ranks hold each block.
  int64_t count() const;
  /// The rank that stands for all that hold the same block as `rank`, which
  /// must hold the tensor.
  int64_t firstOf(int64_t rank) const;
  /// That rank, and then the others. The groups partition all ranks of the job:
  /// a rank that is in no other is alone in its own.
  std::vector<int64_t> groupOf(int64_t rank) const;

  auto operator<=>(const Replicas &) const = default;

private:
  Mesh mesh;
  /// Sorted, since their order does not change who is in a group, or first.
  Axes axes;
  /// The stages of a tensor that is on several. Otherwise it is empty.
  std::vector<int64_t> tiedStages;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_REPLICAS_H
