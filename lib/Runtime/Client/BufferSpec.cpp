#include "distopt/Runtime/Client/BufferSpec.h"

namespace distopt {

BufferSpec::BufferSpec(const Manifest &manifest, const TensorInfo &tensor)
    : tensor(tensor), mesh(manifest.meshOf(tensor)) {
  if (!mesh.axes.empty() && mesh.axes.back().kind == AxisKind::Time &&
      !overlaps(tensor.layout.usedAxes(), mesh.timeAxes()))
    mesh.axes.pop_back();
}

bool BufferSpec::isHeldBy(int64_t rank) const {
  return mesh.holds(rank) &&
         tensor.isHeldBy(mesh.stageAt(mesh.coordinatesOf(rank)));
}

int64_t BufferSpec::bytesOf(int64_t rank) const {
  return isHeldBy(rank) ? product(tensor.layout.localShapeOf(mesh, rank)) *
                              byteWidth(tensor.type)
                        : 0;
}

TensorShard BufferSpec::shardOf(int64_t rank) const {
  return TensorShard::of(tensor.layout, mesh, mesh.coordinatesOf(rank));
}

bool BufferSpec::accepts(const BufferSpec &given) const {
  auto placeOf = [](const BufferSpec &spec) {
    return std::tie(spec.tensor.type, spec.tensor.layout, spec.mesh,
                    spec.tensor.stages, spec.tensor.offloaded);
  };
  auto rangeOf = [](const BufferSpec &spec) {
    return std::tie(spec.tensor.bound, spec.tensor.ignored);
  };
  return this == &given ||
         (placeOf(*this) == placeOf(given) &&
          (!tensor.bound || rangeOf(*this) == rangeOf(given)));
}

} // namespace distopt
