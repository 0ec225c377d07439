#ifndef DISTOPT_SHARDING_RESHARD_H
#define DISTOPT_SHARDING_RESHARD_H

#include "distopt/Sharding/Layout.h"

namespace distopt {

/// One digit of a dim, as two layouts cut it.
struct DigitChange {
  size_t dim = 0;
  int64_t size = 1;
  Axes from, to;

  /// Whether `to` only cuts the block of `from` further.
  bool narrows() const;
};

/// The digits of all dims, in order. A dim whose two layouts share no digits
/// appears as one, of which neither side narrows the other.
std::vector<DigitChange> compareDigits(const Layout &from, const Layout &to);

struct ReshardStep {
  enum class Kind : uint8_t {
    LocalSlice,
    MakePartial,
    AllReduce,
    ReduceScatter,
    AllGather,
    AllToAll,
    /// It reduces over the partial axes that its result lacks.
    Exchange,
  };

  Kind kind = Kind::Exchange;
  /// A collective's group.
  Axes axes;
  Layout result;
};

/// The steps that turn one layout into another. Apart from reductions, a rank
/// receives only the elements of its new block that it lacks. Whatever `from`
/// says of the time axis, `to` must say too.
std::vector<ReshardStep> planReshard(const Layout &from, const Layout &to);

/// How many elements all ranks together receive in those steps.
int64_t reshardTraffic(const Mesh &mesh, const Layout &from, const Layout &to);

} // namespace distopt

#endif // DISTOPT_SHARDING_RESHARD_H
