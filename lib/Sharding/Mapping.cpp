// The parts of a rule that concern mapped factors, along which an op shifts or
// strides its operand. Such a factor has a *granule*: the largest size of which
// the shift and both dims' sizes are multiples. A sharding within the granule
// is the same on both sides, so the op needs no communication. Under any other
// sharding, the ranks fetch their elements by an exchange.
//
// For example, the slice [128:192] takes V out of a fused QKV of 192 columns,
// and has a granule of 64. Its result 64{x} is local if the operand is 3 *
// 64{x}. If the operand is 192{x} on two ranks, rank 1 holds all of V, and rank
// 0 fetches its half.

#include "Mapping.h"

#include "distopt/Sharding/Rule.h"

#include <algorithm>
#include <numeric>

namespace distopt {

/// Returns the layout of one granule, if `layout` shards only within granules.
static std::optional<DimLayout> withinGranule(const DimLayout &layout,
                                              Size granule) {
  if (layout.isUnsharded())
    return DimLayout(granule);
  DimLayout major(layout.size() / granule);
  DimLayout minor = layout.split({major.size(), granule})[1];
  if (DimLayout::join({major, minor}) != layout)
    return std::nullopt;
  return minor;
}

DimLayout resized(const DimLayout &layout, Size size, Size granule) {
  if (size == layout.size())
    return layout;
  if (std::optional<DimLayout> minor = withinGranule(layout, granule))
    return DimLayout::join({DimLayout(size / granule), *minor});
  if (isKnownLess(size, sizeOf(layout.axes())))
    return DimLayout(size);
  return DimLayout({{size, layout.axes()}});
}

Rule Rule::mapped(std::vector<IndexMap> maps, const Sizes &result,
                  Linearity linearity) {
  Rule rule = elementwise(result, maps.size(), linearity);
  for (size_t i = 0; i < maps.size(); ++i) {
    rule.operands[i].resize(maps[i].size());
    for (size_t dim = 0; dim < maps[i].size(); ++dim) {
      const DimMap &map = maps[i][dim];
      SizedFactor &factor = rule.factors[dim];
      if (map.window) {
        factor.kind = rule.factors[*map.window].kind = Kind::Window;
      } else if (map != DimMap{factor.size}) {
        Size granule = factor.isMapped()  ? factor.granule
                       : factor.size == 0 ? Size(1)
                                          : factor.size;
        factor.kind = Kind::Mapped;
        factor.granule = map.step == 1 && map.scale == 1
                             ? gcdOf(granule, gcdOf(map.size, map.start))
                             : Size(1);
      }
    }
  }
  rule.maps = std::move(maps);
  return rule;
}

Assignment Rule::withoutFetching(Assignment assignment) const {
  for (size_t i = 0; i < factors.size(); ++i)
    if (factors[i].isMapped() &&
        !withinGranule(assignment[i], factors[i].granule))
      assignment[i] = DimLayout(factors[i].size);
  return assignment;
}

bool Rule::isWithinGranule(int factor, const DimLayout &layout) const {
  return factors[factor].kind == Kind::Mapped &&
         withinGranule(layout, factors[factor].granule);
}

bool Rule::fetches(const std::vector<Layout> &operandLayouts,
                   const std::vector<Layout> &resultLayouts) const {
  if (maps.empty())
    return false;
  Assignment assignment = assignmentOf(resultLayouts);
  for (size_t i = 0; i < operandLayouts.size(); ++i)
    if (operandLayouts[i].dims != operandLayout(i, assignment).dims)
      return true;
  return withoutFetching(assignment) != assignment;
}

bool Rule::canFetch(const Mesh &mesh, const std::vector<Layout> &operandLayouts,
                    const Layout &result) const {
  Axes time = mesh.timeAxes();
  for (const Layout &operand : operandLayouts) {
    if (!operand.partial.empty())
      return false;
    for (size_t dim = 0; dim < operand.dims.size(); ++dim) {
      DimLayout inTime = operand.dims[dim].only(time);
      if (!inTime.isUnsharded() &&
          (factors[dim].isMapped() || inTime != result.dims[dim].only(time)))
        return false;
    }
  }
  return result.partial.empty();
}

} // namespace distopt
