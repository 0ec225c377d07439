#ifndef DISTOPT_PASSES_SHARDING_ACROSSRESHAPES_H
#define DISTOPT_PASSES_SHARDING_ACROSSRESHAPES_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// Merges the reshards on both sides of a reshape. A reshape has both if it can
/// keep neither its operand's sharding nor the sharding that its user wants. If
/// `after` is the second reshard, its users get a single reshard of the
/// flattened tensor instead, provided that this moves fewer bytes. Both
/// shardings can be written on the flattened tensor: [4, 6{x}] is [4 * 6{x}],
/// and [3, 8{x}] is [3 * 8{x}].
void reshardAcrossReshape(dist::ReshardOp after);

} // namespace distopt

#endif // DISTOPT_PASSES_SHARDING_ACROSSRESHAPES_H
