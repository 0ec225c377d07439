#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_SHARDY_RANKGROUPS_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_SHARDY_RANKGROUPS_H

#include "distopt/Sharding/Mesh.h"

namespace distopt::stablehlo {

/// Each member's position in the mesh.
using RankGroup = std::vector<Coordinates>;

/// Returns the axes, or parts of axes, whose `Mesh::group`s are just `groups`,
/// with their members in that order.
std::optional<Axes> findAxesOfGroups(const Mesh &mesh,
                                     const std::vector<RankGroup> &groups);

/// Who sends to whom, in the same way within each group of some axes.
struct Routes {
  Axes axes;
  /// For each member of a group, the one from which it receives, if any.
  std::vector<std::optional<int64_t>> sources;
};

/// Describes pairs of a source and a target by the fewest axes, without
/// sub-axes. No two pairs have one target.
Routes findRoutes(const Mesh &mesh, const std::vector<RankGroup> &pairs);

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_SHARDY_RANKGROUPS_H
