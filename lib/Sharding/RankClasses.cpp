// Shards are not padded, so an uneven sharding gives ranks different shapes. A
// *rank class* is a box of ranks whose shards all have the same shapes, and the
// compiler emits one program for each. The boxes come from breaking each axis
// wherever some shard's size differs from its neighbour's.
//
// For example, take the tensor [1501{x}, 8{y}] on a mesh with x = 1000 and y =
// 4. The coordinates 0 to 749 of x hold 2 rows, 750 holds 1, and the others
// hold none. The axis y divides its dim, so it has no break. The 4000 ranks
// therefore need three programs.

#include "distopt/Sharding/RankClasses.h"

namespace distopt {

void RankClasses::add(const Layout &layout) {
  for (const DimLayout &dim : layout.dims)
    for (const Factor &digit : dim.digits())
      if (!digit.axes.empty() && !digit.isExact() && digit.size.isStatic() &&
          seen.insert(digit).second)
        add(digit);
}

void RankClasses::add(const Layout &layout, const Mesh &other) {
  auto shapeAt = [&](const Coordinates &at) {
    return layout.localShapeOf(other, mesh.rankAt(at));
  };
  for (int64_t rank = 0; rank < mesh.numRanks(); ++rank)
    breakWhereChanged(mesh.coordinatesOf(rank), shapeAt);
}

void RankClasses::breakWhereChanged(const Coordinates &at,
                                    const ShapeAt &shapeAt) {
  for (size_t axis = 0; axis < at.size(); ++axis) {
    Coordinates before = at;
    if (before[axis]-- > 0 && shapeAt(before) != shapeAt(at))
      breaks[axis].insert(at[axis]);
  }
}

void RankClasses::add(const Factor &uneven) {
  add(uneven.axes,
      [&](const Coordinates &at) { return Sizes{uneven.localSize(mesh, at)}; });
}

void RankClasses::add(const Axes &axes, const ShapeAt &shapeAt) {
  Shape sizes(mesh.axes.size(), 1);
  for (const Axis &axis : axes)
    sizes[axis.index] = mesh.axes[axis.index].size;
  forEachIndex(sizes,
               [&](const Coordinates &at) { breakWhereChanged(at, shapeAt); });
}

std::vector<Interval> RankClasses::runsOf(int axis) const {
  std::vector<Interval> runs{{0, mesh.axes[axis].size}};
  for (int64_t start : breaks[axis]) {
    Interval rest{start, runs.back().end() - start};
    runs.back().size -= rest.size;
    runs.push_back(rest);
  }
  return runs;
}

} // namespace distopt
