#ifndef DISTOPT_LIB_RUNTIME_WHOLETENSORS_H
#define DISTOPT_LIB_RUNTIME_WHOLETENSORS_H

#include "distopt/Program/Manifest.h"
#include "distopt/TensorIO/TensorPieces.h"

/// The host sees whole tensors, dense and row-major. These check them, and join
/// the ranks' blocks into one.
namespace distopt {

void requireSize(const TensorInfo &tensor, size_t bytes);
void requireRows(const TensorInfo &tensor, Interval rows, size_t bytes);
/// Requires that the indices in `block` are within the tensor's bound, and
/// booleans 0 or 1.
void requireInBounds(const TensorInfo &tensor, const TensorPieces &values,
                     const TensorShard &block);

/// Requires that no float overflows as it is converted to the tensor's type.
void requireRepresentable(const TensorInfo &tensor, const TensorPieces &values);

/// `blocks` has, by rank, the first replica of each block, and is otherwise
/// empty. The pieces of a partial value are reduced.
void joinBlocks(const TensorInfo &tensor, const Mesh &mesh,
                std::vector<std::string> blocks, std::span<std::byte> whole);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_WHOLETENSORS_H
