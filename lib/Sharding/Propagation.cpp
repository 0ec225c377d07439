#include "Propagation.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <utility>

namespace distopt {

std::vector<std::vector<Port>> portsByValue(const ShardingGraph &graph) {
  std::vector<std::vector<Port>> ports(graph.elementBytes.size());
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

/// A union-find forest.
class Partition {
public:
  int add() {
    leaders.push_back(static_cast<int>(leaders.size()));
    return leaders.back();
  }
  int leaderOf(int member) {
    while (leaders[member] != member)
      member = leaders[member] = leaders[leaders[member]];
    return member;
  }
  void unite(int known, int arriving) {
    leaders[leaderOf(arriving)] = leaderOf(known);
  }

private:
  std::vector<int> leaders;
};

/// Carries cuts from factors to the dims that hold them, and on to the factors
/// of the nodes at those dims' other ends.
class Flood {
public:
  /// Returns the part of a cut that a node's factor lets through.
  using Filter =
      std::function<DimLayout(int node, int factor, const DimLayout &)>;

  Flood(const ShardingGraph &graph, Filter filter)
      : graph(graph), ports(portsByValue(graph)), filter(std::move(filter)),
        offers(graph.nodes.size()) {}

  /// Starts from `seed(cut)` for each fixed cut.
  void spread(const std::function<DimLayout(const DimLayout &)> &seed) {
    for (int node = 0; node < std::ssize(graph.nodes); ++node) {
      const Assignment &fixed = graph.nodes[node].fixed;
      for (int factor = 0; factor < std::ssize(fixed); ++factor)
        start(node, factor, seed(fixed[factor]), kUnlimited);
    }
  }

  void addDetours() {
    constexpr int kReach = 4;
    for (const auto &[port, axes] : std::exchange(blocked, {}))
      if (std::optional<int> factor = detourFor(port, axes)) {
        int64_t size = graph.nodes[port.node].rule.factors[*factor].size;
        start(port.node, *factor,
              filter(port.node, *factor, DimLayout({{size, axes}})), kReach);
      }
  }

  std::vector<std::vector<Offer>> finish() && {
    for (std::vector<Offer> &list : offers)
      for (Offer &offer : list)
        offer.cutClass = classes.leaderOf(offer.cutClass);
    findStrands();
    return std::move(offers);
  }

private:
  static constexpr int kUnlimited = -1;

  /// An offer, as its node and its number there.
  using Place = std::pair<int, size_t>;

  /// A dim of a value with one cut, and the offers that meet there.
  struct Crossing {
    int cutClass = 0;
    std::vector<Place> ends;
  };

  void start(int node, int factor, const DimLayout &cut, int reach) {
    if (cut.isWhole())
      return;
    arrive(node, {classes.add(), factor, cut}, reach);
    for (; !pending.empty(); pending.pop_front())
      if (pending.front().second != 0)
        leave(pending.front().first, pending.front().second);
  }

  /// The operand's largest factor that nothing else wants and that `axes`
  /// divide.
  std::optional<int> detourFor(const Port &port, const Axes &axes) const {
    const Rule &rule = graph.nodes[port.node].rule;
    std::optional<int> best;
    for (const std::vector<int> &dim : rule.operands[port.index])
      for (int factor : dim)
        if (rule.factors[factor].kind == Rule::Kind::Parallel &&
            rule.factors[factor].size % sizeOf(axes) == 0 &&
            std::ranges::count(offers[port.node], factor, &Offer::factor) ==
                0 &&
            (!best || rule.factors[factor].size > rule.factors[*best].size))
          best = factor;
    return best;
  }

  void findStrands() {
    Partition strands;
    for (std::vector<Offer> &list : offers)
      for (Offer &offer : list)
        if (std::ranges::any_of(list, [&](const Offer &other) {
              return other.factor != offer.factor &&
                     overlaps(other.layout.axes(), offer.layout.axes());
            }))
          offer.strand = strands.add();
    for (const auto &[key, crossing] : crossings) {
      int first = -1;
      for (auto [node, number] : crossing.ends)
        if (int strand = offers[node][number].strand; strand != -1) {
          first = first == -1 ? strand : first;
          strands.unite(first, strand);
        }
    }
    for (std::vector<Offer> &list : offers)
      for (Offer &offer : list)
        if (offer.strand != -1)
          offer.strand = strands.leaderOf(offer.strand);
  }

  void arrive(int node, const Offer &offer, int reach) {
    for (const Offer &known : offers[node])
      if (known.factor == offer.factor && known.layout == offer.layout)
        return classes.unite(known.cutClass, offer.cutClass);
    pending.emplace_back(Place(node, offers[node].size()), reach);
    offers[node].push_back(offer);
  }

  void leave(Place place, int reach) {
    const ShardingGraph::Node &from = graph.nodes[place.first];
    Offer offer = offers[place.first][place.second];
    Assignment alone = from.rule.uncut();
    alone[offer.factor] = offer.layout;
    auto spreadTo = [&](int value, const Rule::TensorMap &tensor,
                        const auto &layoutOf) {
      for (size_t dim = 0; dim < tensor.size(); ++dim) {
        if (std::ranges::count(tensor[dim], offer.factor) == 0)
          continue;
        DimLayout cut = layoutOf().dims[dim];
        if (cut.isWhole())
          continue;
        auto [entry, isNew] =
            crossings.try_emplace({value, dim, cut}, Crossing{offer.cutClass});
        entry->second.ends.push_back(place);
        classes.unite(entry->second.cutClass, offer.cutClass);
        if (isNew)
          for (const Port &port : ports[value])
            enter(port, dim, cut, offer.cutClass, reach);
      }
    };
    for (size_t i = 0; i < from.operands.size() && !from.isolated; ++i)
      spreadTo(from.operands[i], from.rule.operands[i],
               [&] { return from.rule.operandLayout(i, alone); });
    for (size_t i = 0; i < from.results.size(); ++i)
      spreadTo(from.results[i], from.rule.results[i],
               [&] { return Rule::layoutOf(from.rule.results[i], alone); });
  }

  void enter(const Port &port, size_t dim, const DimLayout &layout,
             int cutClass, int reach) {
    const Rule &rule = graph.nodes[port.node].rule;
    if (reach != kUnlimited &&
        (rule.heavy || graph.nodes[port.node].operands.empty()))
      return;
    const std::vector<int> &factors =
        (port.isResult ? rule.results : rule.operands)[port.index][dim];
    std::vector<DimLayout> parts = rule.splitDim(factors, layout);
    for (size_t i = 0; i < parts.size(); ++i) {
      Rule::Kind kind = rule.factors[factors[i]].kind;
      if (parts[i].isWhole() || kind == Rule::Kind::Given)
        continue;
      if (kind == Rule::Kind::Whole) {
        if (!port.isResult)
          blocked.emplace_back(port, parts[i].axes());
        continue;
      }
      DimLayout passed = filter(port.node, factors[i], parts[i]);
      if (!passed.isWhole())
        arrive(port.node, {cutClass, factors[i], passed},
               reach == kUnlimited ? reach : reach - 1);
    }
  }

  const ShardingGraph &graph;
  std::vector<std::vector<Port>> ports;
  Filter filter;
  std::vector<std::vector<Offer>> offers;
  /// Each with the number of further ops that it may reach.
  std::deque<std::pair<Place, int>> pending;
  std::map<std::tuple<int, size_t, DimLayout>, Crossing> crossings;
  /// The cuts that met a factor which is needed whole.
  std::vector<std::pair<Port, Axes>> blocked;
  Partition classes;
};

} // namespace

void propagateTime(ShardingGraph &graph) {
  Axes time = graph.mesh.timeAxes();
  if (time.empty())
    return;
  auto onlyTime = [&](const DimLayout &cut) { return cut.only(time); };
  auto filter = [&](int index, int factor, const DimLayout &cut) {
    const ShardingGraph::Node &node = graph.nodes[index];
    return node.repeated && !node.rule.factors[factor].isMapped()
               ? cut.without(node.reserved).only(time)
               : DimLayout(cut.size());
  };
  Flood flood(graph, filter);
  flood.spread(onlyTime);
  std::vector<std::vector<Offer>> offers = std::move(flood).finish();
  for (size_t i = 0; i < offers.size(); ++i)
    for (const Offer &offer : offers[i])
      graph.nodes[i].rule.tryCut(graph.nodes[i].fixed, offer.factor,
                                 offer.layout);
}

std::vector<std::vector<Offer>> propagateOffers(const ShardingGraph &graph) {
  Axes time = graph.mesh.timeAxes();
  auto withoutTime = [&](const DimLayout &cut) { return cut.without(time); };
  auto filter = [&](int index, int factor, const DimLayout &cut) {
    const ShardingGraph::Node &node = graph.nodes[index];
    const DimLayout &own = node.fixed[factor];
    if (node.closed[factor])
      return cut == withoutTime(own) ? cut : DimLayout(cut.size());
    DimLayout free = cut.without(subtract(axesOf(node.fixed), own.axes()))
                         .without(node.reserved);
    return own.merge(free) ? free : DimLayout(cut.size());
  };
  Flood flood(graph, filter);
  flood.spread(withoutTime);
  flood.addDetours();
  return std::move(flood).finish();
}

} // namespace distopt
