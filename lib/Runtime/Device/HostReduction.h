#ifndef DISTOPT_LIB_RUNTIME_DEVICE_HOSTREDUCTION_H
#define DISTOPT_LIB_RUNTIME_DEVICE_HOSTREDUCTION_H

#include "distopt/Sharding/Layout.h"

namespace distopt {

/// Reduces the elements `range` of aligned arrays in host memory, in the order
/// of `sources`, and writes the results from the start of `to`. `to` may be
/// where a source's range starts. 16-bit floats are combined in f32, and NaN
/// wins a maximum or minimum.
void reduceArrays(DType type, Reduction reduction,
                  std::span<const std::byte *const> sources, Interval range,
                  std::byte *to);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_DEVICE_HOSTREDUCTION_H
