#include "CApiError.h"

#include "distopt/Plan/Topology.h"
#include "distopt/Support/Error.h"

#include <algorithm>

using namespace distopt;

struct DistOptTopology : Topology {
  using Topology::Topology;
};

static void requireRoom(size_t capacity, int64_t needed) {
  if (std::cmp_less(capacity, needed))
    throw Error("the array has room for ", capacity, " ranks, but there are ",
                needed);
}

DistOptError *distoptTopologyCreate(const char *plan, const char *planName,
                                    DistOptTopology **topology) {
  return guarded([&] {
    *topology = new DistOptTopology(Plan::parseRanks(plan, planName));
  });
}

void distoptTopologyDestroy(DistOptTopology *topology) { delete topology; }

void distoptTopologyAxes(const DistOptTopology *topology, const char **names,
                         int64_t *degrees) {
  for (const MeshAxis &axis : topology->axes()) {
    *names++ = axis.name.c_str();
    *degrees++ = axis.size;
  }
}

int64_t distoptTopologyWorldSize(const DistOptTopology *topology) {
  return topology->worldSize();
}

DistOptError *distoptTopologyCoordinates(const DistOptTopology *topology,
                                         int64_t rank, int64_t *coordinates) {
  return guarded(
      [&] { std::ranges::copy(topology->coordinatesOf(rank), coordinates); });
}

DistOptError *distoptTopologyRankAt(const DistOptTopology *topology,
                                    const char *const *axes, size_t numAxes,
                                    const int64_t *coordinates, int64_t *rank) {
  return guarded([&] {
    *rank = topology->rankAt({axes, axes + numAxes}, {coordinates, numAxes});
  });
}

DistOptError *distoptTopologyGroupSize(const DistOptTopology *topology,
                                       const char *const *axes, size_t numAxes,
                                       int64_t *size) {
  return guarded([&] { *size = topology->groupSize({axes, axes + numAxes}); });
}

DistOptError *distoptTopologyGroup(const DistOptTopology *topology,
                                   int64_t rank, const char *const *axes,
                                   size_t numAxes, int64_t *ranks,
                                   size_t capacity) {
  return guarded([&] {
    Topology::Group group = topology->groupOf(rank, {axes, axes + numAxes});
    requireRoom(capacity, std::ssize(group));
    std::ranges::copy(group, ranks);
  });
}

DistOptError *distoptTopologyGroups(const DistOptTopology *topology,
                                    const char *const *axes, size_t numAxes,
                                    int64_t *ranks, size_t capacity) {
  return guarded([&] {
    requireRoom(capacity, topology->worldSize());
    for (const Topology::Group &group :
         topology->groups({axes, axes + numAxes}))
      ranks = std::ranges::copy(group, ranks).out;
  });
}

DistOptError *distoptTopologyPlacement(const DistOptTopology *topology,
                                       int64_t rank, int64_t ranksPerNode,
                                       int64_t *node, int64_t *localRank) {
  return guarded([&] {
    Topology::Placement placement = topology->placementOf(rank, ranksPerNode);
    *node = placement.node;
    *localRank = placement.localRank;
  });
}

int64_t distoptTopologyDataWorldSize(const DistOptTopology *topology) {
  return topology->dataWorldSize();
}

DistOptError *distoptTopologyDataRank(const DistOptTopology *topology,
                                      int64_t rank, int64_t *dataRank) {
  return guarded([&] { *dataRank = topology->dataRankOf(rank); });
}

DistOptError *distoptTopologyRows(const DistOptTopology *topology, int64_t rank,
                                  int64_t batchSize, int64_t *begin,
                                  int64_t *end) {
  return guarded([&] {
    Interval rows = topology->rowsOf(rank, batchSize);
    *begin = rows.offset;
    *end = rows.end();
  });
}

DistOptError *distoptTopologySeeds(const DistOptTopology *topology,
                                   int64_t rank, uint32_t *globalSeed,
                                   uint32_t *localSeed, uint32_t *dataSeed) {
  return guarded([&] {
    Topology::Seeds seeds = topology->seedsOf(rank);
    *globalSeed = seeds.global;
    *localSeed = seeds.local;
    *dataSeed = seeds.data;
  });
}
