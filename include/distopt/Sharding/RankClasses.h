#ifndef DISTOPT_SHARDING_RANKCLASSES_H
#define DISTOPT_SHARDING_RANKCLASSES_H

#include "distopt/Sharding/Layout.h"

#include <functional>
#include <set>

namespace distopt {

/// Finds which positions of a mesh have shards of the same shapes, and so can
/// run the same program.
class RankClasses {
public:
  using ShapeAt = std::function<Sizes(const Coordinates &)>;

  explicit RankClasses(const Mesh &mesh)
      : mesh(mesh), breaks(mesh.axes.size()) {}

  /// A factor whose size is a formula has one local size for all ranks.
  void add(const Layout &layout);
  /// Adds a layout that is on another mesh.
  void add(const Layout &layout, const Mesh &other);

  /// Adds a shape that depends on the coordinates of `axes` alone.
  void add(const Axes &axes, const ShapeAt &shapeAt);

  /// Splits an axis into runs of coordinates, within which no shard changes its
  /// shape. A rank class is one run of each axis.
  std::vector<Interval> runsOf(int axis) const;

private:
  void add(const Factor &uneven);
  void breakWhereChanged(const Coordinates &at, const ShapeAt &shapeAt);

  const Mesh &mesh;
  std::set<Factor> seen;
  /// For each axis, the coordinates at which the size of some shard changes.
  std::vector<std::set<int64_t>> breaks;
};

} // namespace distopt

#endif // DISTOPT_SHARDING_RANKCLASSES_H
