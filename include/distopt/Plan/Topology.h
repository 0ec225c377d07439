#ifndef DISTOPT_PLAN_TOPOLOGY_H
#define DISTOPT_PLAN_TOPOLOGY_H

#include "distopt/Plan/Plan.h"
#include "distopt/Sharding/Layout.h"

namespace distopt {

/// Tells where each rank of a plan is, as Megatron's `parallel_state` does, for
/// code outside the compiler: launchers, data loaders and logs. Its size does
/// not grow with the ranks. A rank, an axis or a number that is out of range is
/// an `Error`.
class Topology {
public:
  using Names = std::vector<std::string>;
  using Group = std::vector<int64_t>;

  struct Placement {
    int64_t node = 0;
    /// The rank's number within its node.
    int64_t localRank = 0;
  };

  /// Seeds for generators outside the compiled program. Within one topology,
  /// two seeds are equal only where the comments below say so, whatever their
  /// kinds.
  struct Seeds {
    /// This seed is equal within an `mp` group.
    uint32_t global = 0;
    /// No other rank has this seed.
    uint32_t local = 0;
    /// This seed is equal on the ranks that read the same rows.
    uint32_t data = 0;
  };

  explicit Topology(const Plan &plan);

  /// Returns all six axes, from slowest to fastest in rank numbering.
  const std::vector<MeshAxis> &axes() const { return mesh.axes; }
  int64_t worldSize() const { return mesh.numRanks(); }

  /// The coordinates are in the order of `axes`.
  Coordinates coordinatesOf(int64_t rank) const;
  /// Returns the rank with these coordinates on the axes `names`, and 0 on the
  /// others.
  int64_t rankAt(const Names &names,
                 std::span<const int64_t> coordinates) const;

  int64_t groupSize(const Names &names) const { return sizeOf(find(names)); }
  /// Returns the process group of the ranks that differ from `rank` on the axes
  /// `names` alone, in row-major order of those axes as they are given.
  Group groupOf(int64_t rank, const Names &names) const;
  /// Returns all groups over the axes `names`, ordered by their first ranks.
  std::vector<Group> groups(const Names &names) const;

  /// Ranks fill the nodes in order.
  Placement placementOf(int64_t rank, int64_t ranksPerNode) const;

  /// Return the number of shards of the batch, and the shard that `rank` reads.
  int64_t dataWorldSize() const { return sizeOf(dataAxes); }
  int64_t dataRankOf(int64_t rank) const;
  /// Returns the rank's shard of a batch of `batchSize` rows. It may be empty.
  Interval rowsOf(int64_t rank, int64_t batchSize) const;

  Seeds seedsOf(int64_t rank) const;

private:
  void requireRank(int64_t rank) const;
  Axes find(const Names &names) const;
  /// Returns the position of `rank` in its group over `over`.
  int64_t indexOf(int64_t rank, const Axes &over) const;

  Mesh mesh;
  Axes dataAxes;
  uint64_t seed;
};

} // namespace distopt

#endif // DISTOPT_PLAN_TOPOLOGY_H
