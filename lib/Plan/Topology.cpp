#include "distopt/Plan/Topology.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Limits.h"
#include "distopt/Support/Random.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>

namespace distopt {
namespace {

/// Other frameworks' names for the axes. Spelling alone would take `tp` for
/// `dp` as readily as for `mp`.
constexpr std::array kForeignNames{std::pair{"tp", "mp"},
                                   std::pair{"cp", "sep"},
                                   std::pair{"fsdp", "sharding"}};

Error unknownAxis(const Mesh &mesh, const std::string &name) {
  std::vector<std::string> names;
  for (const MeshAxis &axis : mesh.axes)
    names.push_back(axis.name);
  std::string_view meant = name;
  for (auto [foreign, own] : kForeignNames)
    if (name == foreign)
      meant = own;
  return Error("there is no axis ", inQuotes(name), suggest(meant, names));
}

/// Applies a permutation of the 32-bit numbers that `key` chooses. A hash that
/// is truncated to 32 bits would collide about once in 32 jobs of 16,384 ranks.
/// A Feistel network cannot collide, whatever its rounds compute, since each
/// round can be undone.
uint32_t permute(uint64_t key, uint32_t value) {
  constexpr uint64_t kRounds = 4;
  uint16_t high = value >> 16, low = value;
  for (uint64_t round = 0; round < kRounds; ++round) {
    high ^= splitmix::hash(splitmix::hash(key, round), low);
    std::swap(high, low);
  }
  return uint32_t{high} << 16 | low;
}

} // namespace

Topology::Topology(const Plan &plan)
    : mesh{plan.axes, {}}, seed(plan.training.seed) {
  // The plan's own mesh numbers its axes without those of degree 1.
  for (const Axis &axis : plan.dataAxes())
    dataAxes.push_back(*mesh.find(plan.mesh().nameOf(axis)));
}

Axes Topology::find(const Names &names) const {
  Axes found;
  for (const std::string &name : names) {
    std::optional<Axis> axis = mesh.find(name);
    if (!axis)
      throw unknownAxis(mesh, name);
    if (std::ranges::count(found, *axis) != 0)
      throw Error("the axis ", inQuotes(name), " is listed twice");
    found.push_back(*axis);
  }
  return found;
}

void Topology::requireRank(int64_t rank) const {
  if (rank < 0 || rank >= worldSize())
    throw Error("there is no rank ", rank, ": the ranks are 0 to ",
                worldSize() - 1);
}

Coordinates Topology::coordinatesOf(int64_t rank) const {
  requireRank(rank);
  return mesh.coordinatesOf(rank);
}

int64_t Topology::rankAt(const Names &names,
                         std::span<const int64_t> coordinates) const {
  if (names.size() != coordinates.size())
    throw Error("there are ", names.size(), " axes, but ", coordinates.size(),
                " coordinates");
  Axes given = find(names);
  Coordinates at(mesh.axes.size(), 0);
  for (size_t i = 0; i < given.size(); ++i) {
    if (coordinates[i] < 0 || coordinates[i] >= given[i].size)
      throw Error("the axis ", inQuotes(names[i]), " has no coordinate ",
                  coordinates[i], ": its degree is ", given[i].size);
    at[given[i].index] = coordinates[i];
  }
  return mesh.rankAt(at);
}

Topology::Group Topology::groupOf(int64_t rank, const Names &names) const {
  Group group;
  for (const Coordinates &member : mesh.group(coordinatesOf(rank), find(names)))
    group.push_back(mesh.rankAt(member));
  return group;
}

std::vector<Topology::Group> Topology::groups(const Names &names) const {
  Axes over = find(names);
  std::vector<Group> all;
  for (int64_t rank = 0; rank < worldSize(); ++rank)
    if (indexOf(rank, over) == 0)
      all.push_back(groupOf(rank, names));
  return all;
}

Topology::Placement Topology::placementOf(int64_t rank,
                                          int64_t ranksPerNode) const {
  requireRank(rank);
  if (ranksPerNode < 1)
    throw Error("a node needs at least 1 rank, not ", ranksPerNode);
  return {rank / ranksPerNode, rank % ranksPerNode};
}

int64_t Topology::indexOf(int64_t rank, const Axes &over) const {
  Coordinates at = coordinatesOf(rank);
  int64_t index = 0;
  for (const Axis &axis : over)
    index = index * axis.size + at[axis.index];
  return index;
}

int64_t Topology::dataRankOf(int64_t rank) const {
  return indexOf(rank, dataAxes);
}

Interval Topology::rowsOf(int64_t rank, int64_t batchSize) const {
  if (batchSize < 0 || batchSize > limits::kTensorElements)
    throw Error("a batch has from 0 to ", limits::kTensorElements,
                " rows, not ", batchSize);
  return Factor{batchSize, dataAxes}.shardAt(mesh, coordinatesOf(rank));
}

Topology::Seeds Topology::seedsOf(int64_t rank) const {
  // Each kind of seed has its own range of the permutation's inputs.
  static_assert(3 * Mesh::kMaxRanks <= UINT32_MAX);
  auto derive = [&](int64_t kind, const Axes &over) {
    return permute(seed, kind * Mesh::kMaxRanks + indexOf(rank, over));
  };
  // Seeds go by coordinates, so the plan's `order` does not change them.
  return {.global = derive(0, find({"dp", "pp", "sharding", "ep", "sep"})),
          .local = derive(1, find({"dp", "pp", "sharding", "ep", "sep", "mp"})),
          .data = derive(2, dataAxes)};
}

} // namespace distopt
