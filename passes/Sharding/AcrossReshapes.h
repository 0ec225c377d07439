#ifndef DISTOPT_PASSES_SHARDING_ACROSSRESHAPES_H
#define DISTOPT_PASSES_SHARDING_ACROSSRESHAPES_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// A reshape may be able to keep neither the cut that it gets nor the one that
/// is wanted of it, and so have a reshard on both sides. If `after` is the
/// second of those, this takes its uses and gives them a single reshard of the
/// flattened tensor, on which both cuts can be written, unless that moves more.
void reshardAcrossReshape(dist::ReshardOp after);

} // namespace distopt

#endif // DISTOPT_PASSES_SHARDING_ACROSSRESHAPES_H
