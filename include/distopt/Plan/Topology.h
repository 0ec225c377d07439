#ifndef DISTOPT_PLAN_TOPOLOGY_H
#define DISTOPT_PLAN_TOPOLOGY_H

#include "distopt/Plan/Plan.h"
#include "distopt/Sharding/Layout.h"

namespace distopt {

/// Where each rank of a plan is, for code outside the compiler: launchers, data
/// loaders and logs. It stores nothing for each rank. A rank, an axis or a
/// number that does not fit is an `Error`.
class Topology {
public:
  using Names = std::vector<std::string>;
  using Group = std::vector<int64_t>;

  struct Placement {
    int64_t node = 0;
    /// The rank's number within its node.
    int64_t localRank = 0;
  };

  /// For generators outside the compiled program. Within one topology, two
  /// seeds are equal only where their comments say so, whatever their kinds.
  struct Seeds {
    /// Equal within an `mp` group.
    uint32_t global = 0;
    /// The rank's own.
    uint32_t local = 0;
    /// Equal on the ranks of one data rank.
    uint32_t data = 0;
  };

  explicit Topology(const Plan &plan);

  /// All six, from slowest to fastest in rank numbering.
  const std::vector<MeshAxis> &axes() const { return mesh.axes; }
  int64_t worldSize() const { return mesh.numRanks(); }

  /// In the order of `axes`.
  Coordinates coordinatesOf(int64_t rank) const;
  /// The rank with these coordinates on the axes `names`, and 0 on the others.
  int64_t rankAt(const Names &names,
                 std::span<const int64_t> coordinates) const;

  int64_t groupSize(const Names &names) const { return sizeOf(find(names)); }
  /// The ranks that differ from `rank` on the axes `names` alone, in row-major
  /// order of those axes as they are given.
  Group groupOf(int64_t rank, const Names &names) const;
  /// All such groups, by their first ranks.
  std::vector<Group> groups(const Names &names) const;

  /// Ranks fill the nodes in order.
  Placement placementOf(int64_t rank, int64_t ranksPerNode) const;

  /// Into how many parts the batch is cut, and which of them `rank` reads.
  int64_t dataWorldSize() const { return sizeOf(dataAxes); }
  int64_t dataRankOf(int64_t rank) const;
  /// That part of a batch of `batchSize` rows. It may be empty.
  Interval rowsOf(int64_t rank, int64_t batchSize) const;

  Seeds seedsOf(int64_t rank) const;

private:
  void requireRank(int64_t rank) const;
  Axes find(const Names &names) const;
  /// The place of `rank` in its group over `over`.
  int64_t indexOf(int64_t rank, const Axes &over) const;

  Mesh mesh;
  Axes dataAxes;
  uint64_t seed;
};

} // namespace distopt

#endif // DISTOPT_PLAN_TOPOLOGY_H
