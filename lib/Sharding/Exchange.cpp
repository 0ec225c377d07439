#include "distopt/Sharding/Exchange.h"

#include "distopt/Support/Limits.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace distopt {
namespace {

using Runs = std::vector<Interval>;

/// `start + index * step` for each index, in ascending order.
Runs stepped(const Runs &runs, int64_t start, int64_t step) {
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

std::optional<TensorShard> blockOn(const std::optional<Mesh> &other,
                                   const Layout &layout, const Mesh &mesh,
                                   const Coordinates &at) {
  if (!other)
    return TensorShard::of(layout, mesh, at);
  if (!other->holds(mesh.rankAt(at)))
    return std::nullopt;
  return TensorShard::of(layout, *other, other->coordinatesOf(mesh.rankAt(at)));
}

/// Nothing, if they have no element in common.
std::optional<TensorShard> common(const std::optional<TensorShard> &left,
                                  const std::optional<TensorShard> &right) {
  if (!left || !right)
    return std::nullopt;
  TensorShard both = left->intersect(*right);
  return both.numElements() > 0 ? std::optional(both) : std::nullopt;
}

/// The ranks from which the one at `at` gets its elements. Each element of the
/// source is on exactly one of them.
std::vector<Coordinates> suppliersOf(const Mesh &mesh, const Exchange &exchange,
                                     const Coordinates &at) {
  Axes cuts = exchange.source.shardingAxes();
  if (!exchange.sourceMesh)
    return mesh.group(at, subtract(cuts, mesh.timeAxes()));
  // Outsiders share the source's replicas out among themselves.
  const Mesh &other = *exchange.sourceMesh;
  int64_t rank = mesh.rankAt(at);
  if (!other.holds(rank))
    rank = other.rankIds.empty() ? rank % other.numRanks()
                                 : other.rankIds[rank % other.numRanks()];
  std::vector<Coordinates> suppliers;
  for (const Coordinates &member : other.group(other.coordinatesOf(rank), cuts))
    suppliers.push_back(mesh.coordinatesOf(other.rankAt(member)));
  return suppliers;
}

/// The ranks that have the one at `at` among their suppliers.
std::vector<Coordinates> customersOf(const Mesh &mesh, const Exchange &exchange,
                                     const Coordinates &at) {
  if (!exchange.sourceMesh)
    return suppliersOf(mesh, exchange, at);
  std::vector<Coordinates> customers;
  for (int64_t rank = 0; rank < mesh.numRanks(); ++rank)
    if (Coordinates peer = mesh.coordinatesOf(rank);
        std::ranges::count(suppliersOf(mesh, exchange, peer), at) != 0)
      customers.push_back(peer);
  return customers;
}

/// The whole axes of which `parts` has some part.
Axes wholeAxes(const Mesh &mesh, const Axes &parts) {
  Axes axes;
  for (int index = 0; index < std::ssize(mesh.axes); ++index)
    if (overlaps(parts, mesh.axis(index)))
      axes.push_back(mesh.axis(index));
  return axes;
}

} // namespace

bool isTooScattered(const IndexMap &map, std::span<const int64_t> target) {
  for (size_t dim = 0; dim < map.size(); ++dim) {
    const DimMap &along = map[dim];
    bool skips = !along.window && along.step != 1 && along.step != -1;
    if ((skips && target[dim] > limits::kSteppedIndices) ||
        (along.scale != 1 && along.size > limits::kSteppedIndices))
      return true;
  }
  return false;
}

int64_t toTraffic(double elements) {
  return std::llround(std::min(elements, 0x1p52));
}

std::optional<TensorShard> Exchange::held(const Mesh &mesh,
                                          const Coordinates &at) const {
  std::optional<TensorShard> block = blockOn(sourceMesh, source, mesh, at);
  for (size_t dim = 0; block && dim < map.size(); ++dim)
    block->dims[dim] = stepped(block->dims[dim], 0, map[dim].scale);
  return block;
}

std::optional<TensorShard> Exchange::wanted(const Mesh &mesh,
                                            const Coordinates &at) const {
  std::optional<TensorShard> block = blockOn(targetMesh, target, mesh, at);
  if (!block || map.empty())
    return block;
  TensorShard mapped;
  for (const DimMap &dim : map) {
    const Runs &runs = block->dims[mapped.dims.size()];
    mapped.dims.push_back(dim.window
                              ? covered(dim, runs, block->dims[*dim.window])
                              : stepped(runs, dim.start, dim.step));
  }
  return mapped;
}

int64_t Exchange::missing(const Mesh &mesh, const Coordinates &at) const {
  auto wantedOf = [&, block = wanted(mesh, at)](const auto &other) {
    std::optional<TensorShard> both = common(block, other);
    return both ? both->numElements() : 0;
  };
  std::optional<TensorShard> all = TensorShard::all(source.shape());
  for (size_t dim = 0; dim < map.size(); ++dim)
    all->dims[dim] = stepped(all->dims[dim], 0, map[dim].scale);
  return wantedOf(all) - wantedOf(held(mesh, at));
}

int64_t Exchange::traffic(const Mesh &mesh) const {
  if (isTooScattered(map, target.shape()))
    return toTraffic(HUGE_VAL);
  constexpr size_t kMostSamples = 64;
  Axes cuts = source.shardingAxes();
  std::ranges::copy(target.shardingAxes(), std::back_inserter(cuts));
  std::vector<Coordinates> ranks =
      mesh.group(Coordinates(mesh.axes.size(), 0), wholeAxes(mesh, cuts));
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
    std::set<Interval> stretches;
    for (const Coordinates &at :
         mesh.group(Coordinates(mesh.axes.size(), 0), both.shardingAxes())) {
      TensorShard block = TensorShard::of(both, mesh, at);
      for (Interval stretch : covered(map[dim], block.dims[0], block.dims[1]))
        stretches.insert(stretch);
    }
    int64_t deepest = 1;
    for (Interval own : stretches)
      deepest = std::max<int64_t>(
          deepest, std::ranges::count_if(stretches, [&](Interval other) {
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
  for (const Coordinates &peer : customersOf(mesh, exchange, at))
    if (auto piece = common(source, exchange.wanted(mesh, peer));
        piece && peer != at)
      sends.push_back({mesh.rankAt(peer), std::move(*piece)});
  for (const Coordinates &peer : suppliersOf(mesh, exchange, at))
    if (auto piece = common(target, exchange.held(mesh, peer));
        piece && peer != at)
      receives.push_back({mesh.rankAt(peer), std::move(*piece)});
}

} // namespace distopt
