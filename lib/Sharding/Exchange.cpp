// An exchange is the general way to move data, for whatever no collective does
// exactly: uneven shards, permuted axes, other meshes, and the halo exchange of
// a slice, a pad or a convolution. Each rank intersects the source indices that
// it holds with those that each peer wants. A non-empty intersection is one
// message, and both ends work it out alike without talking.
//
// For example, take target = source[2:8], with both tensors sharded over two
// ranks:
//
//            holds      target shard   so it wants   keeps    receives
//   rank 0   0 1 2 3    0 1 2          2 3 4         2 3      4
//   rank 1   4 5 6 7    3 4 5          5 6 7         5 6 7
//
// One element moves, where an all-gather of the source would move eight.

#include "distopt/Sharding/Exchange.h"

#include "distopt/Support/Limits.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace distopt {
namespace {

using Runs = std::vector<Interval>;

/// Returns `start + index * step` for each index of `runs`, in ascending order.
Runs strided(const Runs &runs, int64_t start, int64_t step) {
  Runs result;
  for (const Interval &run : runs) {
    if (std::abs(step) == 1)
      result.push_back(
          {start + (step > 0 ? run.offset : 1 - run.end()), run.size});
    else
      for (int64_t index = run.offset; index < run.end(); ++index)
        result.push_back({start + index * step, 1});
  }
  if (step < 0)
    std::ranges::reverse(result);
  return result;
}

/// Returns the one span of source indices that the windows at `positions` cover
/// with their `offsets`.
Runs covered(const DimMap &map, const Runs &positions, const Runs &offsets) {
  if (positions.empty() || offsets.empty())
    return {};
  auto at = [&](int64_t position, int64_t offset) {
    return map.start + position * map.step + offset * map.spacing;
  };
  int64_t first = at(positions.front().offset, offsets.front().offset);
  int64_t last = at(positions.back().end() - 1, offsets.back().end() - 1);
  return {{first, last - first + 1}};
}

std::optional<TensorShard> shardOn(const std::optional<Mesh> &other,
                                   const Layout &layout, const Mesh &mesh,
                                   const Coordinates &at) {
  if (!other)
    return TensorShard::of(layout, mesh, at);
  if (!other->holds(mesh.rankAt(at)))
    return std::nullopt;
  return TensorShard::of(layout, *other, other->coordinatesOf(mesh.rankAt(at)));
}

/// Returns the intersection, or nothing if it is empty.
std::optional<TensorShard> common(const std::optional<TensorShard> &left,
                                  const std::optional<TensorShard> &right) {
  if (!left || !right)
    return std::nullopt;
  TensorShard both = left->intersect(*right);
  return both.numElements() > 0 ? std::optional(both) : std::nullopt;
}

/// Returns the ranks from which the rank at `at` gets its elements. Each
/// element of the source is on exactly one of these ranks.
std::vector<Coordinates> sendersTo(const Mesh &mesh, const Exchange &exchange,
                                   const Coordinates &at) {
  Axes axes = exchange.source.shardingAxes();
  if (!exchange.sourceMesh)
    return mesh.group(at, subtract(axes, mesh.timeAxes()));
  // The ranks outside the source's mesh are dealt out over its replicas.
  const Mesh &other = *exchange.sourceMesh;
  int64_t rank = mesh.rankAt(at);
  if (!other.holds(rank))
    rank = other.rankIds.empty() ? rank % other.numRanks()
                                 : other.rankIds[rank % other.numRanks()];
  std::vector<Coordinates> senders;
  for (const Coordinates &member : other.group(other.coordinatesOf(rank), axes))
    senders.push_back(mesh.coordinatesOf(other.rankAt(member)));
  return senders;
}

/// Returns the ranks that have the rank at `at` among their senders.
std::vector<Coordinates> receiversFrom(const Mesh &mesh,
                                       const Exchange &exchange,
                                       const Coordinates &at) {
  if (!exchange.sourceMesh)
    return sendersTo(mesh, exchange, at);
  std::vector<Coordinates> receivers;
  for (int64_t rank = 0; rank < mesh.numRanks(); ++rank)
    if (Coordinates peer = mesh.coordinatesOf(rank);
        std::ranges::count(sendersTo(mesh, exchange, peer), at) != 0)
      receivers.push_back(peer);
  return receivers;
}

/// Returns the mesh axes of which `parts` has some part.
Axes meshAxesOf(const Mesh &mesh, const Axes &parts) {
  Axes axes;
  for (int index = 0; index < std::ssize(mesh.axes); ++index)
    if (overlaps(parts, mesh.axis(index)))
      axes.push_back(mesh.axis(index));
  return axes;
}

} // namespace

bool isTooScattered(const IndexMap &map, const Sizes &target) {
  for (size_t dim = 0; dim < map.size(); ++dim) {
    const DimMap &along = map[dim];
    bool skips = !along.window && along.step != 1 && along.step != -1;
    if ((skips && target[dim].typical() > limits::kStridedIndices) ||
        (along.scale != 1 && along.size.typical() > limits::kStridedIndices))
      return true;
  }
  return false;
}

int64_t toTraffic(double elements) {
  return std::llround(std::min(elements, 0x1p52));
}

std::optional<TensorShard> Exchange::held(const Mesh &mesh,
                                          const Coordinates &at) const {
  std::optional<TensorShard> shard = shardOn(sourceMesh, source, mesh, at);
  for (size_t dim = 0; shard && dim < map.size(); ++dim)
    shard->dims[dim] = strided(shard->dims[dim], 0, map[dim].scale);
  return shard;
}

std::optional<TensorShard> Exchange::wanted(const Mesh &mesh,
                                            const Coordinates &at) const {
  std::optional<TensorShard> shard = shardOn(targetMesh, target, mesh, at);
  if (!shard || map.empty())
    return shard;
  TensorShard mapped;
  for (const DimMap &dim : map) {
    const Runs &runs = shard->dims[mapped.dims.size()];
    mapped.dims.push_back(dim.window
                              ? covered(dim, runs, shard->dims[*dim.window])
                              : strided(runs, dim.start, dim.step));
  }
  return mapped;
}

Sizes Exchange::wantedShape(const Mesh &mesh, const Coordinates &at) const {
  Sizes shape = target.localShape(mesh, at);
  for (size_t dim = 0; dim < map.size(); ++dim) {
    if (!map[dim].window)
      continue;
    Size positions = shape[dim], offsets = shape[*map[dim].window];
    shape[dim] =
        minOf(positions * offsets, 1) * ((positions - 1) * map[dim].step +
                                         (offsets - 1) * map[dim].spacing + 1);
  }
  shape.resize(map.empty() ? shape.size() : map.size());
  return shape;
}

Exchange Exchange::resized(const Resize &resize) const {
  Exchange other{source.resized(resize), target.resized(resize), map,
                 sourceMesh, targetMesh};
  for (DimMap &dim : other.map) {
    dim.size = resize(dim.size);
    dim.start = resize(dim.start);
  }
  return other;
}

int64_t Exchange::missing(const Mesh &mesh, const Coordinates &at) const {
  auto wantedOf = [&, shard = wanted(mesh, at)](const auto &other) {
    std::optional<TensorShard> both = common(shard, other);
    return both ? both->numElements() : 0;
  };
  std::optional<TensorShard> all = TensorShard::all(source.shape());
  for (size_t dim = 0; dim < map.size(); ++dim)
    all->dims[dim] = strided(all->dims[dim], 0, map[dim].scale);
  return wantedOf(all) - wantedOf(held(mesh, at));
}

int64_t Exchange::traffic(const Mesh &mesh) const {
  if (!source.shape().isStatic() || !target.shape().isStatic() ||
      !std::ranges::all_of(map, &Size::isStatic, &DimMap::start))
    return resized(&Size::typical).traffic(mesh);
  if (isTooScattered(map, target.shape()))
    return toTraffic(HUGE_VAL);
  constexpr size_t kMostSamples = 64;
  Axes axes = source.shardingAxes();
  std::ranges::copy(target.shardingAxes(), std::back_inserter(axes));
  std::vector<Coordinates> ranks =
      mesh.group(Coordinates(mesh.axes.size(), 0), meshAxesOf(mesh, axes));
  // An odd stride meets every coordinate of the usual axes, powers of two.
  size_t stride = (ranks.size() - 1) / kMostSamples | 1;
  int64_t total = 0, samples = 0;
  for (size_t i = 0; i < ranks.size(); i += stride, ++samples)
    total += missing(mesh, ranks[i]);
  double all = static_cast<double>(total) *
               static_cast<double>(mesh.numRanks() * mesh.numMicroBatches()) /
               static_cast<double>(samples);
  return toTraffic(all);
}

int64_t Exchange::largestOverlap(const Mesh &mesh) const {
  int64_t overlap = 1;
  for (size_t dim = 0; dim < map.size(); ++dim) {
    std::optional<int64_t> window = map[dim].window;
    if (!window)
      continue;
    Layout both{{target.dims[dim], target.dims[*window]}};
    if (both.shardingAxes().empty())
      continue;
    std::set<Interval> spans;
    for (const Coordinates &at :
         mesh.group(Coordinates(mesh.axes.size(), 0), both.shardingAxes())) {
      TensorShard shard = TensorShard::of(both, mesh, at);
      for (Interval span : covered(map[dim], shard.dims[0], shard.dims[1]))
        spans.insert(span);
    }
    int64_t deepest = 1;
    for (Interval own : spans)
      deepest = std::max<int64_t>(
          deepest, std::ranges::count_if(spans, [&](Interval other) {
            return other.offset <= own.offset && own.offset < other.end();
          }));
    overlap *= deepest;
  }
  return overlap;
}

ExchangePlan::ExchangePlan(const Mesh &mesh, const Exchange &exchange,
                           const Coordinates &at)
    : source(exchange.held(mesh, at)), target(exchange.wanted(mesh, at)),
      kept(common(source, target)) {
  for (const Coordinates &peer : receiversFrom(mesh, exchange, at))
    if (auto message = common(source, exchange.wanted(mesh, peer));
        message && peer != at)
      sends.push_back({mesh.rankAt(peer), std::move(*message)});
  for (const Coordinates &peer : sendersTo(mesh, exchange, at))
    if (auto message = common(target, exchange.held(mesh, peer));
        message && peer != at)
      receives.push_back({mesh.rankAt(peer), std::move(*message)});
}

} // namespace distopt
