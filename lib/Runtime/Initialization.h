#ifndef DISTOPT_LIB_RUNTIME_INITIALIZATION_H
#define DISTOPT_LIB_RUNTIME_INITIALIZATION_H

#include "distopt/Program/Manifest.h"

namespace distopt {

/// Generates one block of a tensor that was not supplied. An element depends on
/// the seed, the tensor's name and its index in the whole tensor, so the tensor
/// is the same under every plan.
///
/// Without an initializer, state is zero, integers are uniform below their
/// bound, and floats are normal: standard for inputs, and with a deviation of
/// 0.02 for the model's own tensors.
void generateBlock(const TensorInfo &tensor, uint64_t seed,
                   const TensorShard &block, std::byte *data);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_INITIALIZATION_H
