#include "distopt/Sharding/RankClasses.h"

namespace distopt {

void RankClasses::add(const Layout &layout) {
  for (const DimLayout &dim : layout.dims)
    for (const Factor &digit : dim.digits())
      if (!digit.axes.empty() && !digit.isExact() && seen.insert(digit).second)
        add(digit);
}

void RankClasses::add(const Factor &uneven) {
  Shape sizes(mesh.axes.size(), 1);
  for (const Axis &axis : uneven.axes)
    sizes[axis.index] = mesh.axes[axis.index].size;
  forEachIndex(sizes, [&](const Coordinates &at) {
    for (size_t axis = 0; axis < at.size(); ++axis) {
      Coordinates before = at;
      if (before[axis]-- > 0 &&
          uneven.block(mesh, before).size != uneven.block(mesh, at).size)
        breaks[axis].insert(at[axis]);
    }
  });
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
