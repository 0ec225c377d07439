#ifndef DISTOPT_LIB_RUNTIME_CLIENT_GLOBALTENSORS_H
#define DISTOPT_LIB_RUNTIME_CLIENT_GLOBALTENSORS_H

#include "distopt/Program/Manifest.h"
#include "distopt/TensorIO/HostShards.h"

/// The host sees global tensors, dense and row-major. These functions check
/// them, and join the ranks' shards into one.
namespace distopt {

void requireSize(const TensorInfo &tensor, size_t bytes);
void requireRows(const TensorInfo &tensor, Interval rows, size_t bytes);
/// Requires that the indices in `shard` are within the tensor's bound, and
/// booleans 0 or 1.
void requireInBounds(const TensorInfo &tensor, const HostShards &values,
                     const TensorShard &shard);

/// Requires that values of this type and shape can fill the tensor. Any float
/// type converts to any other.
void requireCompatible(const TensorInfo &tensor, DType type,
                       const Shape &shape);
/// Requires that no float overflows as it is converted to the tensor's type.
void requireRepresentable(const TensorInfo &tensor, const HostShards &values);

/// `shards` has, by rank, the first replica of each shard, and is otherwise
/// empty. Partial values are reduced.
void joinShards(const TensorInfo &tensor, const Mesh &mesh,
                std::vector<std::string> shards, std::span<std::byte> global);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CLIENT_GLOBALTENSORS_H
