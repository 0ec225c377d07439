#ifndef DISTOPT_LIB_RUNTIME_WHOLETENSORS_H
#define DISTOPT_LIB_RUNTIME_WHOLETENSORS_H

#include "distopt/Runtime/Manifest.h"

/// The host sees whole tensors, dense and row-major. These check them, cut them
/// into the ranks' blocks, and join the blocks again.
namespace distopt {

void requireSize(const TensorInfo &tensor, size_t bytes);
/// Requires that indices are within the tensor's bound, and booleans 0 or 1.
void requireInBounds(const TensorInfo &tensor,
                     std::span<const std::byte> whole);

/// The bytes of `block`. They are a part of `whole` if they lie together there,
/// and otherwise are gathered into `staging`.
std::span<const std::byte> cutBlock(const TensorInfo &tensor,
                                    std::span<const std::byte> whole,
                                    const TensorBlock &block,
                                    std::vector<std::byte> &staging);

/// `blocks` has, by rank, the first replica of each block that is not empty.
/// The pieces of a partial value are reduced.
void joinBlocks(const TensorInfo &tensor, const Mesh &mesh,
                std::map<int64_t, std::vector<std::byte>> blocks,
                std::span<std::byte> whole);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_WHOLETENSORS_H
