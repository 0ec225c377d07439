#include "distopt/Sharding/Sharding.h"

#include "distopt/Support/Error.h"

#include <algorithm>

namespace distopt {

Sharding Sharding::of(const Layout &layout) {
  Sharding sharding{{}, layout.partial, layout.reduction};
  for (const DimLayout &dim : layout.dims) {
    Factors factors = dim.factors();
    if (factors.size() == 1)
      factors[0].size = DimSharding::kUnsized;
    sharding.dims.push_back({factors, false});
  }
  return sharding;
}

Sharding Sharding::unsharded(size_t rank, bool open) {
  Sharding sharding;
  sharding.dims.assign(rank, {.open = open});
  return sharding;
}

std::optional<std::string> Sharding::whyInvalid(const Mesh &mesh) const {
  Axes all = partial;
  for (const DimSharding &dim : dims) {
    for (const Factor &factor : dim.factors) {
      if (isKnownLess(factor.size, 1) &&
          (factor.size != DimSharding::kUnsized || dim.factors.size() > 1))
        return "each factor of a dim needs a size of at least 1";
      all.insert(all.end(), factor.axes.begin(), factor.axes.end());
    }
  }
  Axes seen;
  for (const Axis &axis : all) {
    if (axis.index < 0 || axis.index >= std::ssize(mesh.axes))
      return concat("the mesh has no axis number ", axis.index);
    const MeshAxis &meshAxis = mesh.axes[axis.index];
    if (axis.major < 1 || axis.size < 1 || meshAxis.size % axis.major != 0 ||
        meshAxis.size / axis.major % axis.size != 0)
      return concat("(", axis.major, ")", axis.size, " is not a part of \"",
                    meshAxis.name, "\", whose size is ", meshAxis.size);
    if (meshAxis.kind == AxisKind::Stages)
      return concat("\"", meshAxis.name,
                    "\" counts stages, and shards no tensor");
    if (meshAxis.kind == AxisKind::Time && axis.size != meshAxis.size)
      return concat("the time axis \"", meshAxis.name, "\" has no parts");
    if (overlaps(seen, axis))
      return concat("axis \"", meshAxis.name, "\" is used twice");
    seen.push_back(axis);
  }
  return std::nullopt;
}

std::optional<std::string> Sharding::whyUnfitFor(const Sizes &shape) const {
  if (shape.size() != dims.size())
    return concat("the sharding has ", dims.size(), " dims, and the tensor ",
                  shape.size());
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    if (dims[dim].factors[0].size == DimSharding::kUnsized)
      continue;
    if (shape[dim] == kDynamic)
      return concat("dim ", dim, " is dynamic, so it has no sized factors");
    Size left = shape[dim];
    for (const Factor &factor : dims[dim].factors)
      left = left % factor.size == 0 ? left / factor.size : Size();
    if (left != 1)
      return concat("the factors of dim ", dim,
                    " do not multiply to the dim's size");
  }
  return std::nullopt;
}

Layout Sharding::layout(const Sizes &shape) const {
  Layout layout;
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    Factors factors = dims[dim].factors;
    if (factors.size() == 1)
      factors[0].size = shape[dim];
    layout.dims.emplace_back(factors);
  }
  return layout.withPartial(partial, reduction);
}

bool Sharding::isClosed() const {
  return std::ranges::none_of(dims, &DimSharding::open);
}

} // namespace distopt
