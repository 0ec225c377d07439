#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_RANKGROUPS_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_RANKGROUPS_H

#include "distopt/Sharding/Mesh.h"

/// StableHLO's collectives list ranks, where `dist` names axes.
namespace distopt {

/// Each member's position in the mesh.
using RankGroup = std::vector<Coordinates>;

/// The axes, or parts of axes, of which these are all the `Mesh::group`s, with
/// their members in that order.
std::optional<Axes> findAxesOfGroups(const Mesh &mesh,
                                     const std::vector<RankGroup> &groups);

/// Who sends to whom, in the same way within each group of some axes.
struct Routes {
  Axes axes;
  /// For each member of a group, the one from which it receives, if any.
  std::vector<std::optional<int64_t>> sources;
};

/// Describes pairs of a source and a target by the fewest whole axes. No two
/// pairs have one target.
Routes findRoutes(const Mesh &mesh, const std::vector<RankGroup> &pairs);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_RANKGROUPS_H
