#include "Propagation.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <set>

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
  std::vector<std::vector<Offer>>
  run(const std::function<DimLayout(const DimLayout &)> &seed) && {
    for (int node = 0; node < std::ssize(graph.nodes); ++node) {
      const Assignment &fixed = graph.nodes[node].fixed;
      for (int factor = 0; factor < std::ssize(fixed); ++factor) {
        DimLayout cut = seed(fixed[factor]);
        if (cut.isWhole())
          continue;
        int cutClass = static_cast<int>(leaders.size());
        leaders.push_back(cutClass);
        arrive(node, {cutClass, factor, cut});
        for (; !pending.empty(); pending.pop_front())
          leave(pending.front().first, pending.front().second);
      }
    }
    numberClasses();
    return std::move(offers);
  }

private:
  int leaderOf(int cutClass) {
    while (leaders[cutClass] != cutClass)
      cutClass = leaders[cutClass] = leaders[leaders[cutClass]];
    return cutClass;
  }

  void unite(int known, int arriving) {
    leaders[leaderOf(arriving)] = leaderOf(known);
  }

  void numberClasses() {
    std::map<int, int> numbers;
    for (std::vector<Offer> &list : offers)
      for (Offer &offer : list)
        offer.cutClass =
            numbers.try_emplace(leaderOf(offer.cutClass), numbers.size())
                .first->second;
  }

  void arrive(int node, const Offer &offer) {
    for (const Offer &known : offers[node])
      if (known.factor == offer.factor && known.layout == offer.layout)
        return unite(known.cutClass, offer.cutClass);
    offers[node].push_back(offer);
    pending.emplace_back(node, offer);
  }

  void leave(int node, const Offer &offer) {
    const ShardingGraph::Node &from = graph.nodes[node];
    Assignment alone = from.rule.uncut();
    alone[offer.factor] = offer.layout;
    auto spread = [&](int value, const Rule::TensorMap &tensor,
                      const auto &layoutOf) {
      for (size_t dim = 0; dim < tensor.size(); ++dim)
        if (std::ranges::count(tensor[dim], offer.factor) != 0)
          cross(value, dim, layoutOf().dims[dim], offer.cutClass);
    };
    for (size_t i = 0; i < from.operands.size(); ++i)
      spread(from.operands[i], from.rule.operands[i],
             [&] { return from.rule.operandLayout(i, alone); });
    for (size_t i = 0; i < from.results.size(); ++i)
      spread(from.results[i], from.rule.results[i],
             [&] { return Rule::layoutOf(from.rule.results[i], alone); });
  }

  void cross(int value, size_t dim, const DimLayout &layout, int cutClass) {
    if (layout.isWhole())
      return;
    auto [known, isNew] = crossed.try_emplace({value, dim, layout}, cutClass);
    if (!isNew)
      return unite(known->second, cutClass);
    for (const Port &port : ports[value]) {
      const Rule &rule = graph.nodes[port.node].rule;
      const std::vector<int> &factors =
          (port.isResult ? rule.results : rule.operands)[port.index][dim];
      std::vector<DimLayout> parts = rule.splitDim(factors, layout);
      for (size_t i = 0; i < parts.size(); ++i) {
        Rule::Kind kind = rule.factors[factors[i]].kind;
        if (parts[i].isWhole() || kind == Rule::Kind::Whole ||
            kind == Rule::Kind::Given)
          continue;
        DimLayout passed = filter(port.node, factors[i], parts[i]);
        if (!passed.isWhole())
          arrive(port.node, {cutClass, factors[i], passed});
      }
    }
  }

  const ShardingGraph &graph;
  std::vector<std::vector<Port>> ports;
  Filter filter;
  std::vector<std::vector<Offer>> offers;
  std::deque<std::pair<int, Offer>> pending;
  std::map<std::tuple<int, size_t, DimLayout>, int> crossed;
  /// A union-find forest over the classes.
  std::vector<int> leaders;
};

} // namespace

void propagateTime(ShardingGraph &graph) {
  Axes time = graph.mesh.timeAxes();
  if (time.empty())
    return;
  auto onlyTime = [&](const DimLayout &cut) { return cut.only(time); };
  auto filter = [&](int index, int factor, const DimLayout &cut) {
    const ShardingGraph::Node &node = graph.nodes[index];
    return node.repeated && !node.rule.factors[factor].isMapped() ? cut.without(node.reserved).only(time)
                         : DimLayout(cut.size());
  };
  std::vector<std::vector<Offer>> offers = Flood(graph, filter).run(onlyTime);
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
  return Flood(graph, filter).run(withoutTime);
}

} // namespace distopt
