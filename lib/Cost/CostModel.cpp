// The formulas for single kernels and collectives. A kernel follows the
// roofline model, and a collective the alpha-beta model of a ring: the bytes
// that a rank receives over the slowest link, plus a latency for each hop.
//
// For example, take an all-gather of 8000 bytes among 8 ranks on 2 nodes.
// Within a node, a link carries 1000 bytes a second with a latency of 1 s.
// Between nodes, it carries 100 with a latency of 10 s. A rank receives 7000
// bytes, and the ring leaves a node over the links of its 4 members there. Of
// the 7 hops, one crosses nodes, so the time is 7000 / 400 + 6 + 10 = 33.5 s.

#include "distopt/Cost/CostModel.h"

#include "distopt/Program/Attention.h"

#include <algorithm>
#include <cmath>

namespace distopt {

GroupPlacement GroupPlacement::of(const Cluster &cluster, const Mesh &mesh,
                                  const Axes &axes, int64_t stage) {
  GroupPlacement slowest{sizeOf(axes), 1, sizeOf(axes)};
  if (cluster.nodeOf(mesh.lastRank()) == 0)
    return slowest;
  // Groups lie on the nodes in a pattern that repeats, so the groups of the
  // first two nodes' ranks show all cases.
  constexpr int64_t kMostSamples = 32;
  int64_t samples =
      std::min({mesh.numRanks(), 2 * *cluster.devicesPerNode, kMostSamples});
  for (int64_t sample = 0; sample < samples; ++sample) {
    Coordinates at =
        mesh.moved(mesh.coordinatesOf(
                       mesh.rankIds.empty() ? sample : mesh.rankIds[sample]),
                   AxisKind::Stages, stage);
    if (at != mesh.firstOf(at, axes) && sample > 0)
      continue;
    std::map<int64_t, int64_t> onNode;
    for (const Coordinates &member : mesh.group(at, axes))
      ++onNode[cluster.nodeOf(mesh.rankAt(member))];
    slowest.nodes = std::max<int64_t>(slowest.nodes, onNode.size());
    for (auto [node, members] : onNode)
      slowest.perNode = std::min(slowest.perNode, members);
  }
  return slowest;
}

double CostModel::memory(double bytes) const {
  return bytes > cluster.cacheBytes || bytes == 0
             ? bytes / (cluster.memoryBandwidth * cluster.efficiency.memory)
             : bytes / cluster.cacheBandwidth;
}

double CostModel::roofline(double flops, DType type, double share,
                           double bytes) const {
  double rate = cluster.flops.at(isFloat(type) ? type : DType::F64) *
                std::min(share, cluster.efficiency.matmul);
  return cluster.launchSeconds + std::max(flops / rate, memory(bytes));
}

double CostModel::gemm(DType type, const MatmulSize &size,
                       double resultBytes) const {
  auto [batch, m, n, k] = size;
  return roofline(2 * batch * m * n * k, type, 1,
                  batch *
                      ((m + n) * k * byteWidth(type) + m * n * resultBytes));
}

double CostModel::gemm(const GemmShape &shape) const {
  return roofline(shape.flops(), shape.inputType,
                  shape.suitsTensorCores() ? 1
                                           : cluster.efficiency.unalignedMatmul,
                  shape.bytes());
}

double CostModel::attentionRate(DType type, bool isBackward) const {
  const Cluster::Efficiency &shares = cluster.efficiency;
  return cluster.flops.at(type) *
         std::min(isBackward ? shares.attentionGradient : shares.attention,
                  shares.matmul);
}

double CostModel::attention(DType type, double scores, double width) const {
  return scores * width *
         (4 / attentionRate(type, /*isBackward=*/false) +
          10 / attentionRate(type, /*isBackward=*/true));
}

double CostModel::groupedGemm(const GroupedGemm &grouped) const {
  // A group's last tile of 128 rows is half empty on average.
  constexpr double kWastedRows = 64;
  GemmShape row = grouped.shapeFor(1);
  double used = std::min(grouped.groups, grouped.load);
  bool isOneKernel = grouped.suitsOneKernel();
  return (isOneKernel ? 1 : used) * cluster.launchSeconds +
         roofline(row.flops() *
                      (grouped.load + (isOneKernel ? used * kWastedRows : 0)),
                  row.inputType,
                  row.suitsTensorCores() ? 1
                                         : cluster.efficiency.unalignedMatmul,
                  grouped.bytes());
}

double CostModel::routine(const Routine &routine) const {
  // Only the traffic of the host's routine is known.
  if (routine.isCustom())
    return cluster.launchSeconds + memory(routine.bytes());
  if (routine.name == GroupedGemm::kName)
    return groupedGemm(GroupedGemm(routine));
  // A fused attention works on whole tiles of this many queries and keys.
  constexpr int64_t kTile = 128;
  AttentionRoutine attention(routine);
  return cluster.launchSeconds +
         std::max(attention.flops(kTile) /
                      attentionRate(attention.type(), attention.isBackward),
                  memory(routine.bytes()));
}

double CostModel::kernel(double bytes, double operations,
                         double serialSteps) const {
  return cluster.launchSeconds +
         std::max({memory(bytes), operations / cluster.operations,
                   serialSteps * cluster.memoryLatency});
}

double CostModel::overHostLink(double bytes) const {
  return bytes / (cluster.hostBandwidth * cluster.efficiency.links);
}

double CostModel::collective(CollectiveKind kind, double bytes,
                             GroupPlacement group) const {
  if (group.members == 1)
    return 0;
  double received = bytes * (group.members - 1) / group.members;
  if (kind == CollectiveKind::AllToAll)
    return exchange(received, group);

  // A ring passes each node once, over the links of all its members there.
  const Cluster::Link &within = cluster.withinNode,
                      &between = cluster.betweenNodes;
  double bandwidth = group.nodes == group.members ? HUGE_VAL : within.bandwidth;
  if (group.nodes > 1)
    bandwidth = std::min(bandwidth, group.perNode * between.bandwidth);
  double moving = received / (bandwidth * cluster.efficiency.links);
  if (kind != CollectiveKind::AllReduce)
    return cluster.launchSeconds + moving +
           (group.members - group.nodes) * within.latency +
           (group.nodes - 1) * between.latency;
  // An all-reduce has the latency of a tree over the nodes.
  double latency = (ceilDiv(group.members, group.nodes) - 1) * within.latency +
                   std::ceil(std::log2(group.nodes)) * between.latency;
  return cluster.launchSeconds + 2 * (moving + latency);
}

double CostModel::exchange(double bytes, GroupPlacement group) const {
  if (group.nodes == 1)
    return transfer(bytes, /*crossesNodes=*/false);
  double far = bytes * (group.members - group.perNode) / (group.members - 1);
  return std::max(transfer(far, true), transfer(bytes - far, false));
}

double CostModel::raggedAllToAll(double bytes, GroupPlacement group) const {
  // The device is idle while the host reads the counts and lists the messages.
  constexpr double kIdleLaunches = 10;
  return group.members == 1
             ? 0
             : kIdleLaunches * cluster.launchSeconds +
                   collective(CollectiveKind::AllToAll, bytes, group);
}

double CostModel::transfer(double bytes, bool crossesNodes) const {
  Cluster::Link link = crossesNodes ? cluster.betweenNodes : cluster.withinNode;
  return cluster.launchSeconds + link.latency +
         bytes / (link.bandwidth * cluster.efficiency.links);
}

OpCost CostModel::matmul(DType type, MatmulSize size, MatmulSharding sharding,
                         GroupPlacement group) const {
  auto &[batch, m, n, k] = size;
  // Gradients, and sums over ranks, are at least as wide as f32.
  double wide = std::max<int64_t>(byteWidth(type), 4);
  auto sumOf = [&](double elements) {
    return collective(CollectiveKind::AllReduce, elements * wide, group);
  };
  OpCost cost;
  if (sharding == MatmulSharding::Column) {
    n = std::ceil(n / group.members);
    cost.backwardCommunication = sumOf(batch * m * k);
  } else if (sharding == MatmulSharding::Row) {
    k = std::ceil(k / group.members);
    cost.forwardCommunication = sumOf(batch * m * n);
  } else if (sharding == MatmulSharding::Batch) {
    batch /= group.members;
  }
  cost.forward = gemm(type, size,
                      sharding == MatmulSharding::Row ? wide : byteWidth(type));
  cost.inputGradient = gemm(type, {batch, m, k, n}, wide);
  cost.weightGradient = gemm(type, {batch, k, n, m}, 2 * wide);
  return cost;
}

} // namespace distopt
