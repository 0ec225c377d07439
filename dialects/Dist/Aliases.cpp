#include "Aliases.h"

#include "distopt/Dist/Dist.h"

using namespace mlir;

namespace distopt::dist {

/// A `-` separates dims, and a `_` separates the axes of one dim, as in
/// `#dp_mb-R`. MLIR numbers the aliases of shardings that differ only in what
/// the name leaves out.
static std::string aliasOf(ShardingAttr attr) {
  const Sharding &sharding = attr.getValue();
  auto join = [&](const Axes &axes) {
    return llvm::join(
        llvm::map_range(
            axes,
            [&](const Axis &axis) {
              return attr.getMeshAttr().getValue().axes[axis.index].name;
            }),
        "_");
  };
  SmallVector<std::string> parts;
  for (const DimSharding &dim : sharding.dims) {
    Axes axes;
    for (const Factor &factor : dim.factors)
      llvm::append_range(axes, factor.axes);
    parts.push_back(!axes.empty() ? join(axes) : dim.open ? "any" : "R");
  }
  if (!sharding.partial.empty())
    parts.push_back(std::string(toString(sharding.reduction)) + "_" +
                    join(sharding.partial));
  return parts.empty() ? "scalar" : llvm::join(parts, "-");
}

static std::string aliasOf(PlaceAttr place) {
  std::string phase = nameOf(place.getPhase()).str();
  return place.isComplete() && place.isRepeated()
             ? "chunk" + std::to_string(place.getChunk()) + "_" + phase
             : phase;
}

Aliases::AliasResult Aliases::getAlias(Attribute attr,
                                       raw_ostream &name) const {
  bool isCompact = cast<DistDialect>(getDialect())->printsAliases;
  if (isa<MeshAttr>(attr))
    name << "mesh";
  else if (isa<PlanAttr>(attr))
    name << "plan";
  else if (isCompact && isa<SizesAttr>(attr))
    name << "sizes";
  else if (isCompact && isa<RuleAttr>(attr))
    name << "rule";
  else if (isCompact && isa<ShardingAttr>(attr))
    name << aliasOf(cast<ShardingAttr>(attr));
  else if (isCompact && isa<PlaceAttr>(attr))
    name << aliasOf(cast<PlaceAttr>(attr));
  else
    return AliasResult::NoAlias;
  return AliasResult::FinalAlias;
}

} // namespace distopt::dist
