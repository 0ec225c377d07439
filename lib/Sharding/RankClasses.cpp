#include "distopt/Sharding/RankClasses.h"

namespace distopt {

void RankClasses::add(const Layout &layout) {
  for (const DimLayout &dim : layout.dims)
    for (const Factor &digit : dim.digits())
      if (!digit.axes.empty() && !digit.isExact() && seen.insert(digit).second)
        add(digit);
}

void RankClasses::add(const Layout &layout, const Mesh &other) {
  auto shapeAt = [&](const Coordinates &at) {
    return layout.localShapeOf(other, mesh.rankAt(at));
  };
  for (int64_t rank = 0; rank < mesh.numRanks(); ++rank)
    breakWhereChanged(mesh.coordinatesOf(rank), shapeAt);
}

void RankClasses::breakWhereChanged(
    const Coordinates &at,
    const std::function<Shape(const Coordinates &)> &shapeAt) {
  for (size_t axis = 0; axis < at.size(); ++axis) {
    Coordinates before = at;
    if (before[axis]-- > 0 && shapeAt(before) != shapeAt(at))
      breaks[axis].insert(at[axis]);
  }
}

void RankClasses::add(const Factor &uneven) {
  Shape sizes(mesh.axes.size(), 1);
  for (const Axis &axis : uneven.axes)
    sizes[axis.index] = mesh.axes[axis.index].size;
  auto shapeAt = [&](const Coordinates &at) {
    return Shape{uneven.shardAt(mesh, at).size};
  };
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
