#ifndef DISTOPT_SHARDING_SHARDING_H
#define DISTOPT_SHARDING_SHARDING_H

#include "distopt/Sharding/Layout.h"

namespace distopt {

/// The sharding of one dim as it is written.
struct DimSharding {
  /// Stands for the size of a dim's only factor, which is the size of the dim.
  static constexpr int64_t kUnsized = -1;

  Factors factors{{kUnsized, {}}};
  /// Whether completion may add further axes.
  bool open = false;

  bool operator==(const DimSharding &) const = default;
};

/// A sharding as it is written: a `Layout` that does not know its tensor's
/// shape yet, and whose dims may be open.
///
/// Invariants, which `whyInvalid` checks: no two axes overlap; a part divides
/// its axis; the axis of stages shards nothing; a dim's factors are all sized,
/// unless there is only one.
struct Sharding {
  std::vector<DimSharding> dims;
  Axes partial;
  Reduction reduction = Reduction::Sum;

  /// The closed sharding that describes `layout`.
  static Sharding of(const Layout &layout);
  /// Returns `rank` dims with no axes, all open or all closed.
  static Sharding unsharded(size_t rank, bool open);

  std::optional<std::string> whyInvalid(const Mesh &mesh) const;
  std::optional<std::string> whyUnfitFor(const Sizes &shape) const;

  /// Returns the layout of a tensor of `shape`, which the sharding must fit.
  Layout layout(const Sizes &shape) const;

  bool isClosed() const;

  bool operator==(const Sharding &) const = default;
};

} // namespace distopt

#endif // DISTOPT_SHARDING_SHARDING_H
