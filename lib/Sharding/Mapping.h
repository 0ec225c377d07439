#ifndef DISTOPT_LIB_SHARDING_MAPPING_H
#define DISTOPT_LIB_SHARDING_MAPPING_H

#include "distopt/Sharding/Layout.h"

namespace distopt {

/// The nearest thing to `layout` on a dim of another size. Cuts within a
/// granule stay as they are. Otherwise the same axes cut the dim into one run
/// each, unless it is too short to give every rank some.
DimLayout resized(const DimLayout &layout, int64_t size, int64_t granule);

} // namespace distopt

#endif // DISTOPT_LIB_SHARDING_MAPPING_H
