#include "Replicas.h"

#include <algorithm>

namespace distopt {

static Axes replicatingAxes(const Mesh &mesh, const Layout &layout) {
  Axes space;
  for (int index = 0; index < std::ssize(mesh.axes); ++index)
    if (mesh.axes[index].kind == AxisKind::Space && mesh.axes[index].size > 1)
      space.push_back(mesh.axis(index));
  return subtract(space, layout.usedAxes());
}

Replicas::Replicas(const Mesh &mesh, const TensorInfo &tensor)
    : mesh(mesh), axes(replicatingAxes(mesh, tensor.layout)) {
  std::ranges::sort(axes);
  if (mesh.numStages() > 1 && tensor.stages.size() > 1)
    tiedStages = tensor.stages;
}

int64_t Replicas::count() const {
  return sizeOf(axes) * std::max<int64_t>(std::ssize(tiedStages), 1);
}

int64_t Replicas::firstOf(int64_t rank) const {
  Coordinates first = mesh.firstOf(mesh.coordinatesOf(rank), axes);
  if (!tiedStages.empty())
    first = mesh.moved(first, AxisKind::Stages, tiedStages.front());
  return mesh.rankAt(first);
}

std::vector<int64_t> Replicas::groupOf(int64_t rank) const {
  if (!mesh.holds(rank))
    return {rank};
  Coordinates at = mesh.coordinatesOf(rank);
  std::vector<int64_t> stages =
      tiedStages.empty() ? std::vector{mesh.stageAt(at)} : tiedStages;
  if (std::ranges::count(stages, mesh.stageAt(at)) == 0)
    return {rank};
  std::vector<int64_t> members;
  for (int64_t stage : stages)
    for (const Coordinates &member :
         mesh.group(mesh.moved(at, AxisKind::Stages, stage), axes))
      members.push_back(mesh.rankAt(member));
  return members;
}

} // namespace distopt
