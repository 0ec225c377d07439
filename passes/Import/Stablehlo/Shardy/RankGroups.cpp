// StableHLO's collectives list ranks, where `dist` names axes. This file finds
// the axes from the first group, and then checks them against all groups.
//
// For example, on the mesh "x"=2, "y"=2, the groups [0, 2] and [1, 3] run along
// "x", because the first two members differ in that coordinate. The one group
// [0, 2, 1, 3] runs along "y" and then "x", with "x" as the faster axis.

#include "RankGroups.h"

#include <algorithm>
#include <map>
#include <set>

namespace distopt::stablehlo {

/// Returns the axis, or the part of one, along which the group's members 0,
/// `stride`, 2 * `stride` and so on start to move.
static std::optional<Axis> findRun(const Mesh &mesh, const RankGroup &group,
                                   int64_t stride) {
  const Coordinates &first = group[0], &second = group[stride];
  auto index = std::ranges::mismatch(first, second).in1 - first.begin();
  if (index == std::ssize(first) || second[index] < first[index])
    return std::nullopt;
  int64_t gap = second[index] - first[index], size = 2;
  while (size * stride < std::ssize(group) &&
         group[size * stride][index] == first[index] + size * gap)
    ++size;
  if (mesh.axes[index].size % (size * gap) != 0)
    return std::nullopt;
  return Axis{static_cast<int>(index), mesh.axes[index].size / (size * gap),
              size};
}

std::optional<Axes> findAxesOfGroups(const Mesh &mesh,
                                     const std::vector<RankGroup> &groups) {
  if (groups.empty())
    return std::nullopt;
  Axes axes;
  while (sizeOf(axes) < std::ssize(groups[0])) {
    std::optional<Axis> axis = findRun(mesh, groups[0], sizeOf(axes));
    if (!axis || overlaps(axes, *axis))
      return std::nullopt;
    axes.insert(axes.begin(), *axis);
  }
  std::set<Coordinates> firsts;
  for (const RankGroup &group : groups) {
    if (group.empty() || group != mesh.group(group[0], axes))
      return std::nullopt;
    firsts.insert(group[0]);
  }
  if (std::ssize(firsts) * sizeOf(axes) != mesh.numRanks())
    return std::nullopt;
  return axes;
}

/// Whether the pairs stay within, and are the same for, each coordinate of the
/// axis at `index`.
static bool ignoreAxis(const Mesh &mesh, const std::vector<RankGroup> &pairs,
                       int index) {
  std::map<RankGroup, int64_t> copies;
  for (RankGroup pair : pairs) {
    if (pair[0][index] != pair[1][index])
      return false;
    pair[0][index] = pair[1][index] = 0;
    ++copies[pair];
  }
  return std::ranges::all_of(copies, [&](const auto &entry) {
    return entry.second == mesh.axes[index].size;
  });
}

Routes findRoutes(const Mesh &mesh, const std::vector<RankGroup> &pairs) {
  Routes routes;
  for (int index = 0; index < std::ssize(mesh.axes); ++index)
    if (!ignoreAxis(mesh, pairs, index))
      routes.axes.push_back(mesh.axis(index));
  auto memberAt = [&](const Coordinates &at) {
    int64_t member = 0;
    for (const Axis &axis : routes.axes)
      member = member * axis.size + at[axis.index];
    return member;
  };
  routes.sources.resize(sizeOf(routes.axes));
  for (const RankGroup &pair : pairs)
    routes.sources[memberAt(pair[1])] = memberAt(pair[0]);
  return routes;
}

} // namespace distopt::stablehlo
