// Sharding propagation carries each annotation through the ops' rules, forward
// and backward, as far as it goes. It settles no conflict: each sharding
// travels as if no other were in its way, and leaves a *candidate* on every
// factor that it reaches. Completion.cpp then chooses among the candidates.
//
// A sharding goes from a factor to each dim that contains the factor, and from
// that dim of a value to the factors of the value's producer and other users.
// Take Megatron's MLP on a mesh with x = 4:
//
//   up: [16, 64{x}]      down: [64{x}, 16]
//   h = matmul(in, up)       [m, k], [k, n] -> [m, n]      gets n{x}
//   a = activation(h)        [i, j] -> [i, j]              gets j{x}
//   y = matmul(a, down)      [m, k], [k, n] -> [m, n]      gets k{x}
//
// The sharding of `up` reaches all three ops. It stops at k of the second
// matmul, which y lacks. The sharding of `down` arrives at the same candidate,
// so all three candidates are of one family.
//
// A sharding also stops at a factor that must stay unsharded, such as the dim
// of a sort. Its axes then take a *detour*: they become a candidate for another
// dim of that operand, on the op and on the light ops nearby, because an
// all-to-all moves less than an all-gather. A sort along dim 1 of [8, 16{x}] so
// gets a candidate that shards the 8 rows over x.

#include "Propagation.h"

#include "UnionFind.h"

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <utility>

namespace distopt {

Ports portsByValue(const ShardingGraph &graph) {
  Ports ports(graph.elementBytes.size());
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    const ShardingGraph::Node &each = graph.nodes[node];
    for (int i = 0; i < std::ssize(each.results); ++i) {
      std::vector<Port> &list = ports[each.results[i]];
      list.insert(list.begin(), {node, true, i});
    }
    for (int i = 0; i < std::ssize(each.operands); ++i)
      ports[each.operands[i]].push_back({node, false, i});
  }
  return ports;
}

namespace {

using OpSignature = ShardingGraph::OpSignature;

/// Returns the part of a factor's layout that a signature lets through.
/// `fetches` says that the ranks would have to fetch elements to get that
/// layout.
using Filter = std::function<DimLayout(const OpSignature &, int factor,
                                       const DimLayout &, bool fetches)>;

/// Projects shardings between a signature's factors and the dims of its
/// tensors, and caches the answers.
class RuleProjections {
public:
  /// A dim of an operand or a result, and the layout that it gets from a
  /// factor.
  struct Exit {
    bool isResult = false;
    int index = 0, dim = 0, dimLayout = 0;
  };
  /// What the layout of one dim of a tensor means for the op's factors.
  struct Entrance {
    /// The factors that get a sharding, each with the number of its layout.
    std::vector<std::pair<int, int>> passed;
    /// The axes that meet a factor which must stay unsharded.
    std::vector<Axes> blocked;
  };

  RuleProjections(const ShardingGraph &graph, DimLayouts &dimLayouts,
                  Filter filter)
      : filter(std::move(filter)), graph(graph), dimLayouts(dimLayouts),
        exits(graph.signatures.size()), entrances(graph.signatures.size()) {}

  const std::vector<Exit> &leave(int signature, int factor, int dimLayout) {
    auto [entry, isNew] = exits[signature].try_emplace({factor, dimLayout});
    if (isNew)
      entry->second =
          findExits(graph.signatures[signature], factor, dimLayouts[dimLayout]);
    return entry->second;
  }

  const Entrance &enter(int signature, const Port &port, int dim,
                        int dimLayout) {
    auto [entry, isNew] = entrances[signature].try_emplace(
        {port.isResult, port.index, dim, dimLayout});
    if (isNew)
      entry->second = findEntrance(graph.signatures[signature], port, dim,
                                   dimLayouts[dimLayout]);
    return entry->second;
  }

  const Filter filter;

private:
  std::vector<Exit> findExits(const OpSignature &signature, int factor,
                              const DimLayout &dimLayout) {
    const Rule &rule = signature.rule;
    Assignment alone = rule.unsharded();
    alone[factor] = dimLayout;
    std::vector<Exit> found;
    auto add = [&](bool isResult, int index, const Layout &layout) {
      const Rule::TensorMap &tensor =
          (isResult ? rule.results : rule.operands)[index];
      for (int dim = 0; dim < std::ssize(tensor); ++dim)
        if (std::ranges::count(tensor[dim], factor) != 0 &&
            !layout.dims[dim].isUnsharded())
          found.push_back(
              {isResult, index, dim, dimLayouts.numberOf(layout.dims[dim])});
    };
    for (int i = 0; i < std::ssize(rule.operands) && !signature.isolated; ++i)
      add(/*isResult=*/false, i, rule.operandLayout(i, alone));
    for (int i = 0; i < std::ssize(rule.results); ++i)
      add(/*isResult=*/true, i, Rule::layoutOf(rule.results[i], alone));
    return found;
  }

  Entrance findEntrance(const OpSignature &signature, const Port &port, int dim,
                        const DimLayout &dimLayout) {
    const Rule &rule = signature.rule;
    const std::vector<int> &factors =
        (port.isResult ? rule.results : rule.operands)[port.index][dim];
    std::vector<DimLayout> parts = rule.splitDim(factors, dimLayout);
    Entrance found;
    for (size_t i = 0; i < parts.size(); ++i) {
      Rule::Kind kind = rule.factors[factors[i]].kind;
      if (parts[i].isUnsharded() || kind == Rule::Kind::Given)
        continue;
      bool fetches = rule.factors[factors[i]].isMapped() &&
                     !rule.isWithinGranule(factors[i], dimLayout);
      if (kind == Rule::Kind::Unsharded) {
        if (!port.isResult)
          found.blocked.push_back(parts[i].axes());
      } else if (DimLayout passed =
                     filter(signature, factors[i], parts[i], fetches);
                 !passed.isUnsharded()) {
        found.passed.emplace_back(factors[i], dimLayouts.numberOf(passed));
      }
    }
    return found;
  }

  const ShardingGraph &graph;
  DimLayouts &dimLayouts;
  /// Both caches are indexed by signature.
  std::vector<std::map<std::pair<int, int>, std::vector<Exit>>> exits;
  std::vector<std::map<std::array<int, 4>, Entrance>> entrances;
};

/// Carries shardings from factors to the dims that contain them, and on to the
/// factors of the other nodes that touch those dims.
class Propagator {
public:
  Propagator(const ShardingGraph &graph, const Ports &ports,
             DimLayouts &dimLayouts, Filter filter)
      : graph(graph), ports(ports), dimLayouts(dimLayouts),
        projections(graph, dimLayouts, std::move(filter)),
        candidates(graph.nodes.size()), crossings(ports.size()) {}

  /// Propagates `seed(layout)` from each factor that has a fixed sharding.
  void spread(const std::function<DimLayout(const DimLayout &)> &seed) {
    for (int node = 0; node < std::ssize(graph.nodes); ++node) {
      const Assignment &fixed = graph.signatureOf(node).fixed;
      for (int factor = 0; factor < std::ssize(fixed); ++factor)
        if (!fixed[factor].isUnsharded())
          start(node, factor, seed(fixed[factor]), kUnlimited);
    }
  }

  void addDetours() {
    constexpr int kReach = 4;
    for (const auto &[port, axes] : std::exchange(blocked, {}))
      if (std::optional<int> factor = detourFor(port, axes)) {
        const OpSignature &signature = graph.signatureOf(port.node);
        DimLayout dimLayout({{signature.rule.factors[*factor].size, axes}});
        start(port.node, *factor,
              projections.filter(signature, *factor, dimLayout,
                                 /*fetches=*/false),
              kReach);
      }
  }

  std::vector<std::vector<CandidateSharding>> finish() && {
    for (std::vector<CandidateSharding> &list : candidates)
      for (CandidateSharding &candidate : list)
        candidate.family = families.rootOf(candidate.family);
    findComponents();
    return std::move(candidates);
  }

private:
  static constexpr int kUnlimited = -1;

  /// Names a candidate by its node and its position in that node's list.
  using CandidateId = std::pair<int, size_t>;

  /// A dim of a value under one layout, and the candidates that meet there.
  struct Crossing {
    int dim = 0, dimLayout = 0;
    int family = 0;
    std::vector<CandidateId> ends;
  };

  void start(int node, int factor, const DimLayout &dimLayout, int reach) {
    if (dimLayout.isUnsharded())
      return;
    arrive(node, {families.add(), factor, dimLayouts.numberOf(dimLayout)},
           reach);
    for (; !pending.empty(); pending.pop_front())
      if (pending.front().second != 0)
        leave(pending.front().first, pending.front().second);
  }

  /// Returns the operand's largest parallel factor that has no candidate yet
  /// and that `axes` divide.
  std::optional<int> detourFor(const Port &port, const Axes &axes) const {
    const Rule &rule = graph.signatureOf(port.node).rule;
    std::optional<int> best;
    for (const std::vector<int> &dim : rule.operands[port.index])
      for (int factor : dim)
        if (rule.factors[factor].kind == Rule::Kind::Parallel &&
            rule.factors[factor].size % sizeOf(axes) == 0 &&
            std::ranges::count(candidates[port.node], factor,
                               &CandidateSharding::factor) == 0 &&
            (!best || rule.factors[factor].size.typical() >
                          rule.factors[*best].size.typical()))
          best = factor;
    return best;
  }

  bool compete(const CandidateSharding &left, const CandidateSharding &right) {
    if (left.factor == right.factor)
      return false;
    auto [entry, isNew] =
        conflicts.try_emplace({left.dimLayout, right.dimLayout});
    if (isNew)
      entry->second = overlaps(dimLayouts[left.dimLayout].axes(),
                               dimLayouts[right.dimLayout].axes());
    return entry->second;
  }

  void findComponents() {
    UnionFind components;
    for (std::vector<CandidateSharding> &list : candidates)
      for (CandidateSharding &candidate : list)
        if (std::ranges::any_of(list, [&](const CandidateSharding &other) {
              return compete(other, candidate);
            }))
          candidate.component = components.add();
    for (const std::vector<Crossing> &ofValue : crossings)
      for (const Crossing &crossing : ofValue) {
        int first = -1;
        for (auto [node, number] : crossing.ends)
          if (int component = candidates[node][number].component;
              component != -1) {
            first = first == -1 ? component : first;
            components.unite(first, component);
          }
      }
    for (std::vector<CandidateSharding> &list : candidates)
      for (CandidateSharding &candidate : list)
        if (candidate.component != -1)
          candidate.component = components.rootOf(candidate.component);
  }

  void arrive(int node, const CandidateSharding &candidate, int reach) {
    for (const CandidateSharding &known : candidates[node])
      if (known.factor == candidate.factor &&
          known.dimLayout == candidate.dimLayout)
        return families.unite(known.family, candidate.family);
    pending.emplace_back(CandidateId(node, candidates[node].size()), reach);
    candidates[node].push_back(candidate);
  }

  void leave(CandidateId id, int reach) {
    const ShardingGraph::Node &from = graph.nodes[id.first];
    CandidateSharding candidate = candidates[id.first][id.second];
    for (RuleProjections::Exit exit : projections.leave(
             from.signature, candidate.factor, candidate.dimLayout)) {
      // The node of a program's result makes no value.
      if (exit.isResult && from.results.empty())
        continue;
      int value = (exit.isResult ? from.results : from.operands)[exit.index];
      auto known = std::ranges::find_if(crossings[value], [&](auto &each) {
        return each.dim == exit.dim && each.dimLayout == exit.dimLayout;
      });
      if (known != crossings[value].end()) {
        known->ends.push_back(id);
        families.unite(known->family, candidate.family);
        continue;
      }
      crossings[value].push_back(
          {exit.dim, exit.dimLayout, candidate.family, {id}});
      for (const Port &port : ports[value])
        enter(port, exit.dim, exit.dimLayout, candidate.family, reach);
    }
    shareExperts(id.first, candidate, reach);
  }

  /// Ops that route by the same ids have the same experts. This is how the
  /// sharding of the experts' weights reaches their gradients.
  void shareExperts(int node, const CandidateSharding &candidate, int reach) {
    const Rule &rule = graph.signatureOf(node).rule;
    if (!rule.routing || candidate.factor != rule.routing->experts)
      return;
    for (const Port &port : ports[graph.nodes[node].operands.back()]) {
      const OpSignature &other = graph.signatureOf(port.node);
      if (!other.rule.routing)
        continue;
      int experts = other.rule.routing->experts;
      if (other.rule.factors[experts].size !=
          rule.factors[candidate.factor].size)
        continue;
      if (DimLayout passed = projections.filter(other, experts,
                                                dimLayouts[candidate.dimLayout],
                                                /*fetches=*/false);
          !passed.isUnsharded())
        arrive(port.node,
               {candidate.family, experts, dimLayouts.numberOf(passed)}, reach);
    }
  }

  void enter(const Port &port, int dim, int dimLayout, int family, int reach) {
    const Rule &rule = graph.signatureOf(port.node).rule;
    if (reach != kUnlimited && (rule.heavy || rule.operands.empty()))
      return;
    const RuleProjections::Entrance &entrance = projections.enter(
        graph.nodes[port.node].signature, port, dim, dimLayout);
    for (const Axes &axes : entrance.blocked)
      blocked.emplace_back(port, axes);
    for (auto [factor, passed] : entrance.passed)
      arrive(port.node, {family, factor, passed},
             reach == kUnlimited ? reach : reach - 1);
  }

  const ShardingGraph &graph;
  const Ports &ports;
  DimLayouts &dimLayouts;
  RuleProjections projections;
  std::vector<std::vector<CandidateSharding>> candidates;
  /// The candidates that are yet to propagate, each with the number of further
  /// ops that it may reach.
  std::deque<std::pair<CandidateId, int>> pending;
  /// The crossings of each value.
  std::vector<std::vector<Crossing>> crossings;
  /// The axes that met a factor which must stay unsharded, and where they met
  /// it.
  std::vector<std::pair<Port, Axes>> blocked;
  /// Caches whether two dim layouts have an axis in common.
  std::map<std::pair<int, int>, bool> conflicts;
  UnionFind families;
};

} // namespace

void propagateTime(ShardingGraph &graph, const Ports &ports) {
  Axes time = graph.mesh.timeAxes();
  if (time.empty())
    return;
  auto onlyTime = [&](const DimLayout &dimLayout) {
    return dimLayout.only(time);
  };
  auto filter = [&](const OpSignature &signature, int factor,
                    const DimLayout &dimLayout, bool fetches) {
    const std::optional<Rule::Routing> &routing = signature.rule.routing;
    return signature.repeated && !fetches &&
                   (!routing || factor != routing->experts)
               ? dimLayout.without(signature.reserved).only(time)
               : DimLayout(dimLayout.size());
  };
  DimLayouts dimLayouts;
  Propagator propagator(graph, ports, dimLayouts, filter);
  propagator.spread(onlyTime);
  std::vector<std::vector<CandidateSharding>> candidates =
      std::move(propagator).finish();

  std::map<std::array<int, 3>, int> timedSignatures;
  for (size_t node = 0; node < candidates.size(); ++node) {
    int &signature = graph.nodes[node].signature;
    for (const CandidateSharding &candidate : candidates[node]) {
      auto [entry, isNew] = timedSignatures.try_emplace(
          {signature, candidate.factor, candidate.dimLayout},
          graph.signatures.size());
      if (isNew) {
        OpSignature timed = graph.signatures[signature];
        timed.rule.tryShard(timed.fixed, candidate.factor,
                            dimLayouts[candidate.dimLayout]);
        graph.signatures.push_back(std::move(timed));
      }
      signature = entry->second;
    }
  }
}

std::vector<std::vector<CandidateSharding>>
propagateCandidates(const ShardingGraph &graph, const Ports &ports,
                    DimLayouts &dimLayouts) {
  Axes time = graph.mesh.timeAxes();
  auto withoutTime = [&](const DimLayout &dimLayout) {
    return dimLayout.without(time);
  };
  auto filter = [&](const OpSignature &signature, int factor,
                    const DimLayout &dimLayout, bool /*fetches*/) {
    const DimLayout &own = signature.fixed[factor];
    if (signature.closed[factor])
      return dimLayout == withoutTime(own) ? dimLayout
                                           : DimLayout(dimLayout.size());
    DimLayout free =
        dimLayout.without(signature.rule.axesKeptFrom(factor, signature.fixed))
            .without(signature.reserved);
    return own.merge(free) ? free : DimLayout(dimLayout.size());
  };
  Propagator propagator(graph, ports, dimLayouts, filter);
  propagator.spread(withoutTime);
  propagator.addDetours();
  return std::move(propagator).finish();
}

} // namespace distopt
