// Plans a reshard, which DTensor calls a redistribution: the collectives that
// turn one layout of a tensor into another. The planner compares the two
// layouts digit by digit. It does what shrinks a shard before what moves data,
// and what grows a shard last:
//
// 1. Slice locally by the axes that the goal adds and that are unused so far.
// 2. Reduce the partial axes that the goal lacks: by reduce-scatter where the
//    goal shards over them evenly, by an exchange where it does so unevenly,
//    and otherwise by all-reduce. Then slice again.
// 3. Move what is still misplaced by all-gathers or one all-to-all if that is
//    exact, and otherwise by one exchange.
// 4. Make the value partial over the partial axes that the goal adds.
//
// For a 6 x 6 matrix on a mesh with x = 2 and y = 3, with the local shape after
// each transform:
//
//   From                 To            Transforms
//   [{x}, {}]            [{}, {y}]     slice (3 x 2), all-gather x (6 x 2)
//   [{x}, {}]            [{}, {x}]     all-to-all x (6 x 3)
//   [{}, {}], sum{x, y}  [{x}, {}]     reduce-scatter x (3 x 6), all-reduce y
//   [{x, y}, {}]         [{y, x}, {}]  exchange (1 x 6)

#include "distopt/Sharding/Reshard.h"

#include "distopt/Sharding/Exchange.h"

#include <algorithm>

namespace distopt {

bool DigitChange::narrows() const {
  return from.size() < to.size() &&
         std::equal(from.begin(), from.end(), to.begin());
}

std::vector<DigitChange> compareDigits(const Layout &from, const Layout &to) {
  std::vector<DigitChange> changes;
  for (size_t dim = 0; dim < from.dims.size(); ++dim) {
    auto aligned = from.dims[dim].align(to.dims[dim]);
    if (!aligned) {
      // Axes of size 1 appear in no layout, and match nothing in another.
      changes.push_back({dim, from.dims[dim].size(), {{-1}}, {{-2}}});
      continue;
    }
    const auto &[source, target] = *aligned;
    for (size_t i = 0; i < source.size(); ++i)
      changes.push_back({dim, source[i].size, source[i].axes, target[i].axes});
  }
  return changes;
}

namespace {

using Kind = ReshardTransform::Kind;
using Changes = std::vector<DigitChange>;

/// The digits [begin, end), which are neighbours in one dim.
struct DigitRun {
  size_t begin = 0, end = 0;
};

/// Returns the first run of digits for which `holds` is true, as far as it
/// goes.
template <typename Predicate>
std::optional<DigitRun> findRun(const Changes &changes, Predicate holds) {
  auto first = std::ranges::find_if(changes, holds);
  if (first == changes.end())
    return std::nullopt;
  auto last = std::find_if(first, changes.end(), [&](const DigitChange &next) {
    return next.dim != first->dim || !holds(next);
  });
  return DigitRun{static_cast<size_t>(first - changes.begin()),
                  static_cast<size_t>(last - changes.begin())};
}

bool gainsExactDigit(const DigitChange &change) {
  return change.from.empty() && Factor{change.size, change.to}.isExact();
}

bool losesExactDigit(const DigitChange &change) {
  return change.to.empty() && Factor{change.size, change.from}.isExact();
}

Axes addedAxes(const DigitChange &change) {
  return {change.to.begin() + std::ssize(change.from), change.to.end()};
}

/// Walks from one layout to another, one transform at a time.
class ReshardPlanner {
public:
  ReshardPlanner(const Layout &from, const Layout &to) : now(from), goal(to) {
    unreduced = now.reduction == goal.reduction
                    ? subtract(now.partial, sharedPartialAxes())
                    : now.partial;
  }

  std::vector<ReshardTransform> plan() && {
    slice();
    while (reduceScatter()) {
    }
    reduceUnevenly();
    if (!unreduced.empty())
      reduce(Kind::AllReduce, unreduced, now);
    slice();
    if (now.dims != goal.dims && !gather() && !allToAll())
      add(Kind::Exchange, {}, goal.withPartial(now.partial, now.reduction));
    if (now != goal)
      add(Kind::MakePartial, {}, goal);
    return std::move(transforms);
  }

private:
  Axes sharedPartialAxes() const {
    Axes shared;
    for (const Axis &own : now.partial) {
      for (const Axis &wanted : goal.partial) {
        if (own.contains(wanted))
          shared.push_back(wanted);
        else if (wanted.contains(own))
          shared.push_back(own);
      }
    }
    return shared;
  }

  void add(Kind kind, const Axes &axes, const Layout &result) {
    transforms.push_back({kind, axes, result});
    now = transforms.back().result;
  }

  void reduce(Kind kind, const Axes &axes, const Layout &result) {
    add(kind, axes, result.withPartial(subtract(now.partial, axes)));
    unreduced = subtract(unreduced, transforms.back().axes);
  }

  bool isUnreduced(const Axes &axes) const {
    return subtract(axes, unreduced).empty();
  }

  /// Returns the present layout, with the goal's axes on the digits that are
  /// `chosen`.
  template <typename Predicate>
  Layout adopt(const Changes &changes, Predicate chosen) const {
    std::vector<Factors> digits(now.dims.size());
    std::vector<bool> changed(now.dims.size());
    for (size_t i = 0; i < changes.size(); ++i) {
      const DigitChange &change = changes[i];
      digits[change.dim].push_back(
          {change.size, chosen(i) ? change.to : change.from});
      changed[change.dim] = changed[change.dim] || chosen(i);
    }
    Layout layout = now;
    for (size_t dim = 0; dim < digits.size(); ++dim)
      if (changed[dim])
        layout.dims[dim] = DimLayout(digits[dim]);
    return layout;
  }

  Layout adoptRun(const Changes &changes, DigitRun run) const {
    return adopt(changes,
                 [&](size_t i) { return run.begin <= i && i < run.end; });
  }

  /// Returns the axes that a run gains or loses.
  static Axes axesOf(const Changes &changes, DigitRun run) {
    Axes axes;
    for (size_t i = run.begin; i < run.end; ++i)
      axes.push_back(changes[i].to.empty() ? changes[i].from[0]
                                           : changes[i].to[0]);
    return axes;
  }

  void slice() {
    Changes changes = compareDigits(now, goal);
    Axes used = now.usedAxes();
    Layout sliced = adopt(changes, [&](size_t i) {
      return changes[i].narrows() && !overlaps(used, addedAxes(changes[i]));
    });
    if (sliced != now)
      add(Kind::LocalSlice, {}, sliced);
  }

  bool reduceScatter() {
    Changes changes = compareDigits(now, goal);
    auto run = findRun(changes, [&](const DigitChange &change) {
      return gainsExactDigit(change) && isUnreduced(change.to);
    });
    if (run)
      reduce(Kind::ReduceScatter, axesOf(changes, *run),
             adoptRun(changes, *run));
    return run.has_value();
  }

  void reduceUnevenly() {
    Changes changes = compareDigits(now, goal);
    Layout sharded = adopt(changes, [&](size_t i) {
      return changes[i].narrows() && isUnreduced(addedAxes(changes[i]));
    });
    if (sharded != now)
      reduce(Kind::Exchange,
             subtract(sharded.shardingAxes(), now.shardingAxes()), sharded);
  }

  bool gather() {
    if (!std::ranges::all_of(
            compareDigits(now, goal), [](const DigitChange &change) {
              return change.from == change.to || losesExactDigit(change);
            }))
      return false;
    while (now.dims != goal.dims) {
      Changes changes = compareDigits(now, goal);
      std::optional<DigitRun> run = findRun(changes, losesExactDigit);
      if (!run)
        return false;
      add(Kind::AllGather, axesOf(changes, *run), adoptRun(changes, *run));
    }
    return true;
  }

  bool allToAll() {
    Changes changes = compareDigits(now, goal);
    auto lost = findRun(changes, losesExactDigit);
    auto gained = findRun(changes, gainsExactDigit);
    if (!lost || !gained)
      return false;
    Axes axes = axesOf(changes, *lost);
    auto differing = std::ranges::count_if(
        changes, [](const DigitChange &each) { return each.from != each.to; });
    if (axes != axesOf(changes, *gained) || differing != 2 * std::ssize(axes))
      return false;
    add(Kind::AllToAll, axes, goal.withPartial(now.partial, now.reduction));
    return true;
  }

  Layout now;
  const Layout &goal;
  /// The partial axes that the goal does not keep.
  Axes unreduced;
  std::vector<ReshardTransform> transforms;
};

} // namespace

std::vector<ReshardTransform> planReshard(const Layout &from,
                                          const Layout &to) {
  if (from == to)
    return {};
  return ReshardPlanner(from, to).plan();
}

int64_t reshardTraffic(const Mesh &mesh, const Layout &from, const Layout &to) {
  double traffic = 0;
  Layout before = from;
  for (const ReshardTransform &transform : planReshard(from, to)) {
    // `held` counts the elements of the transform's result on all ranks
    // together.
    int64_t copies = mesh.numRanks() * mesh.numMicroBatches() /
                     sizeOf(transform.result.shardingAxes());
    double held = static_cast<double>(product(to.shape()).typical()) *
                  static_cast<double>(copies);
    auto ranks = static_cast<double>(sizeOf(transform.axes));
    if (transform.kind == Kind::AllReduce)
      traffic += 2 * held * (ranks - 1) / ranks;
    else if (transform.kind == Kind::AllGather ||
             transform.kind == Kind::AllToAll)
      traffic += held * (ranks - 1) / ranks;
    else if (transform.kind == Kind::Exchange && transform.axes.empty())
      traffic +=
          static_cast<double>(Exchange{before, transform.result}.traffic(mesh));
    else
      traffic += held * (ranks - 1);
    before = transform.result;
  }
  return toTraffic(traffic);
}

} // namespace distopt
