#ifndef DISTOPT_LIB_SHARDING_MAPPING_H
#define DISTOPT_LIB_SHARDING_MAPPING_H

#include "distopt/Sharding/Layout.h"

namespace distopt {

/// Returns the layout nearest to `layout` for a dim of another size. A sharding
/// within a granule stays as it is. Otherwise the same axes shard the dim into
/// one run each, unless the dim is too short to give every rank an index.
DimLayout resized(const DimLayout &layout, Size size, Size granule);

} // namespace distopt

#endif // DISTOPT_LIB_SHARDING_MAPPING_H
