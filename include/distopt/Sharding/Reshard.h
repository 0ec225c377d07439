#ifndef DISTOPT_SHARDING_RESHARD_H
#define DISTOPT_SHARDING_RESHARD_H

#include "distopt/Sharding/Layout.h"

namespace distopt {

/// One digit of a dim, with the axes that shard it in each of two layouts.
struct DigitChange {
  size_t dim = 0;
  Size size = 1;
  Axes from, to;

  /// Whether `to` only divides the shard of `from` further.
  bool narrows() const;
};

/// Returns the digits of all dims, in order. A dim whose two layouts cannot be
/// aligned appears as one digit, of which neither side narrows the other.
std::vector<DigitChange> compareDigits(const Layout &from, const Layout &to);

/// One collective, exchange or local op of a reshard.
struct ReshardTransform {
  enum class Kind : uint8_t {
    LocalSlice,
    MakePartial,
    AllReduce,
    ReduceScatter,
    AllGather,
    AllToAll,
    /// An exchange also reduces over the partial axes that its result lacks.
    Exchange,
  };

  Kind kind = Kind::Exchange;
  /// The axes of a collective's group.
  Axes axes;
  Layout result;
};

/// Returns the transforms that turn one layout into another. Apart from
/// reductions, a rank receives only the elements of its new shard that it
/// lacks. Both layouts must say the same of the time axis, unless `from` does
/// not use it.
std::vector<ReshardTransform> planReshard(const Layout &from, const Layout &to);

/// Returns how many elements all ranks together receive in that reshard.
int64_t reshardTraffic(const Mesh &mesh, const Layout &from, const Layout &to);

} // namespace distopt

#endif // DISTOPT_SHARDING_RESHARD_H
