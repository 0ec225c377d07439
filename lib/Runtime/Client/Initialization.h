#ifndef DISTOPT_LIB_RUNTIME_CLIENT_INITIALIZATION_H
#define DISTOPT_LIB_RUNTIME_CLIENT_INITIALIZATION_H

#include "distopt/Program/Manifest.h"

namespace distopt {

/// Generates one shard of a tensor that was not supplied. An element depends on
/// the seed, the tensor's name and its index in the global tensor, so the
/// tensor is the same under every plan: element 7 of `w` is drawn from
/// hash(hash(seed, "w"), 7), whichever rank holds it.
///
/// Without an initializer, state is zero, integers are uniform below their
/// bound, and floats are normal: standard for inputs, and with a deviation of
/// 0.02 for the model's own tensors.
void generateShard(const TensorInfo &tensor, uint64_t seed,
                   const TensorShard &shard, std::byte *data);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CLIENT_INITIALIZATION_H
