// Embeds a mesh in a base mesh with the same ranks, so that ops on either can
// run on the base. For each axis, the search looks for a part of a base axis (a
// sub-axis, in Shardy's words) on which every rank has the same coordinate.
//
// With the base [r = 8] and the mesh [a = 2, b = 4], rank 6 is at a = 1, b = 2.
// The axis a is the major part of r, written r:(1)2, and b is the minor part,
// r:(2)4. So the sharding [{b}, {a}] becomes [{r:(2)4}, {r:(1)2}]. The
// transposed mesh embeds too, but the ranks in an arbitrary order do not.

#include "distopt/Sharding/MeshEmbedding.h"

namespace distopt {

/// Returns the part of an axis of `base` on which every rank has the coordinate
/// that it has on the axis `index` of `mesh`.
static std::optional<Axis> findPart(const Mesh &mesh, int index,
                                    const Mesh &base) {
  const MeshAxis &axis = mesh.axes[index];
  auto agrees = [&](const Axis &part) {
    for (int64_t rank = 0; rank < base.numRanks(); ++rank)
      if (base.coordinate(base.coordinatesOf(rank), part) !=
          mesh.coordinatesOf(rank)[index])
        return false;
    return true;
  };
  if (axis.size == 1)
    return Axis();
  for (int own = 0; own < std::ssize(base.axes); ++own) {
    const MeshAxis &meshAxis = base.axes[own];
    for (int64_t major = 1; major * axis.size <= meshAxis.size; ++major)
      if (Axis part{own, major, axis.size};
          meshAxis.kind == axis.kind &&
          meshAxis.size % (major * axis.size) == 0 && agrees(part))
        return part;
  }
  return std::nullopt;
}

std::optional<MeshEmbedding> MeshEmbedding::find(const Mesh &mesh,
                                                 const Mesh &base) {
  if (mesh.numRanks() != base.numRanks() || !mesh.isGlobal())
    return std::nullopt;
  MeshEmbedding embedding;
  for (int index = 0; index < std::ssize(mesh.axes); ++index) {
    std::optional<Axis> part = findPart(mesh, index, base);
    if (!part)
      return std::nullopt;
    embedding.parts.push_back(*part);
  }
  return embedding;
}

Axes MeshEmbedding::translate(const Axes &axes) const {
  Axes translated;
  for (const Axis &axis : axes)
    if (const Axis &part = parts[axis.index]; axis.size > 1)
      translated.push_back({part.index, part.major * axis.major, axis.size});
  return translated;
}

Sharding MeshEmbedding::translate(Sharding sharding) const {
  sharding.partial = translate(sharding.partial);
  for (DimSharding &dim : sharding.dims)
    for (Factor &factor : dim.factors)
      factor.axes = translate(factor.axes);
  return sharding;
}

} // namespace distopt
