#include "distopt/Sharding/Completion.h"

#include "Propagation.h"
#include "distopt/Sharding/Reshard.h"

#include <algorithm>
#include <map>
#include <set>

namespace distopt {
namespace {

/// Splitting heavy work comes first, and traffic only then.
struct Cost {
  int64_t work = 0;
  /// Summed over the ranks and the runs of loops, bytes can pass 2^63.
  __int128 bytes = 0;

  auto operator<=>(const Cost &) const = default;
};

/// Remembers the traffic between layouts, of which a program has few.
class TrafficTable {
public:
  explicit TrafficTable(const Mesh &mesh) : mesh(mesh) {}

  int number(const Layout &layout) {
    auto [entry, isNew] = numbers.try_emplace(layout, layouts.size());
    if (isNew)
      layouts.push_back(&entry->first);
    return entry->second;
  }

  int64_t elements(int from, int to) {
    auto [entry, isNew] = traffic.try_emplace({from, to}, 0);
    if (isNew)
      entry->second = reshardTraffic(mesh, *layouts[from], *layouts[to]);
    return entry->second;
  }

  int number(const IndexMap &map) {
    auto [entry, isNew] = mapNumbers.try_emplace(map, maps.size());
    if (isNew)
      maps.push_back(&entry->first);
    return entry->second;
  }

  int64_t fetched(int from, int map, int to) {
    auto [entry, isNew] = fetches.try_emplace({from, map, to}, 0);
    if (isNew)
      entry->second =
          Exchange{*layouts[from], *layouts[to], *maps[map]}.traffic(mesh);
    return entry->second;
  }

  const Layout &operator[](int layout) const { return *layouts[layout]; }
  bool isPartial(int layout) const { return !layouts[layout]->partial.empty(); }

private:
  const Mesh &mesh;
  std::map<Layout, int> numbers;
  std::vector<const Layout *> layouts;
  std::map<std::pair<int, int>, int64_t> traffic;
  std::map<IndexMap, int> mapNumbers;
  std::vector<const IndexMap *> maps;
  std::map<std::tuple<int, int, int>, int64_t> fetches;
};

/// Settles which of its offers each node takes, by local search.
class Search {
public:
  explicit Search(const ShardingGraph &graph)
      : graph(graph), ports(portsByValue(graph)), table(graph.mesh),
        states(graph.nodes.size()) {
    std::vector<std::vector<Offer>> offers = propagateOffers(graph);
    for (int node = 0; node < std::ssize(offers); ++node) {
      auto join = [&](std::vector<int> &nodes) {
        if (nodes.empty() || nodes.back() != node)
          nodes.push_back(node);
      };
      for (const Offer &offer : offers[node]) {
        join(members[offer.cutClass]);
        if (offer.strand != -1)
          join(strands[offer.strand]);
      }
      states[node].offers = std::move(offers[node]);
    }
    // The classes that reach furthest start out ahead.
    for (int node = 0; node < std::ssize(states); ++node) {
      std::ranges::stable_sort(states[node].offers, {}, [&](const Offer &each) {
        return std::pair(-std::ssize(members[each.cutClass]), each.cutClass);
      });
      refresh(node);
    }
  }

  std::vector<Assignment> run() && {
    constexpr int kMaxRounds = 8;
    for (int round = 0; round < kMaxRounds; ++round)
      if (!promote(members, &Offer::cutClass) &&
          !promote(strands, &Offer::strand) && !promoteRegions() &&
          !dropRegions() && !adjustNodes())
        break;
    while (dropRegions() || adjustNodes()) {
    }
    std::vector<Assignment> assignments;
    assignments.reserve(states.size());
    for (State &state : states)
      assignments.push_back(std::move(state.assignment));
    return assignments;
  }

private:
  static constexpr int kNoClass = -1;

  struct State {
    /// In order of precedence. An offer that is dropped leaves the list.
    std::vector<Offer> offers;
    Assignment assignment;
    /// Numbers in the traffic table.
    std::vector<int> operands, results;
    /// The same for an op that can fetch: its maps, and the layouts into which
    /// partial operands are reduced first.
    std::vector<int> maps, reduced;
  };

  void refresh(int index) {
    const ShardingGraph::Node &node = graph.nodes[index];
    State &state = states[index];
    state.assignment = node.fixed;
    for (const Offer &offer : state.offers)
      node.rule.tryCut(state.assignment, offer.factor, offer.layout);

    // Summed over the micro-batches, traffic is that of the whole batch.
    Assignment spatial = state.assignment;
    for (DimLayout &factor : spatial)
      factor = factor.without(graph.mesh.timeAxes());
    state.operands.clear();
    state.results.clear();
    state.maps.clear();
    state.reduced.clear();
    Assignment local = node.rule.withoutFetching(spatial);
    for (size_t i = 0; i < node.operands.size(); ++i)
      state.operands.push_back(table.number(node.rule.operandLayout(i, local)));
    for (size_t i = 0; i < node.rule.maps.size(); ++i) {
      state.maps.push_back(table.number(node.rule.maps[i]));
      state.reduced.push_back(
          table.number(node.rule.operandLayout(i, spatial)));
    }
    for (size_t i = 0; i < node.results.size(); ++i)
      state.results.push_back(table.number(node.rule.resultLayout(i, spatial)));
  }

  std::optional<int64_t> elementsToFetch(int produced, const Port &user) {
    const State &state = states[user.node];
    if (state.maps.empty())
      return std::nullopt;
    int from = table.isPartial(produced) ? state.reduced[user.index] : produced;
    return table.elements(produced, from) +
           table.fetched(from, state.maps[user.index], state.results[0]);
  }

  /// Each layout that the users need is made once, from the cheaper of the
  /// producer's and, if that is partial, the first one made from it.
  __int128 bytesOf(int value) {
    const Port &producer = ports[value].front();
    int produced = states[producer.node].results[producer.index];
    std::vector<int> made{produced};
    int64_t elements = 0;
    for (const Port &user : std::span(ports[value]).subspan(1)) {
      int needed = states[user.node].operands[user.index];
      if (std::ranges::count(made, needed) != 0)
        continue;
      int64_t least = table.elements(produced, needed);
      if (made.size() > 1 && table.isPartial(produced))
        least = std::min(least, table.elements(made[1], needed));
      int64_t fetched = elementsToFetch(produced, user).value_or(least);
      elements += std::min(least, fetched);
      if (least <= fetched)
        made.push_back(needed);
    }
    return __int128{elements} * graph.elementBytes[value];
  }

  Cost costAround(const std::vector<int> &nodes) {
    Cost cost;
    std::set<int> values;
    for (int index : nodes) {
      const ShardingGraph::Node &node = graph.nodes[index];
      values.insert(node.operands.begin(), node.operands.end());
      values.insert(node.results.begin(), node.results.end());
      if (!node.rule.heavy)
        continue;
      int64_t work = 1;
      for (const Rule::SizedFactor &factor : node.rule.factors)
        work *= factor.size;
      cost.work += ceilDiv(work, sizeOf(axesOf(states[index].assignment)));
    }
    for (int value : values)
      cost.bytes += bytesOf(value);
    return cost;
  }

  /// Edits the offers of `nodes`, and keeps the edit if it lowers the cost.
  template <typename Edit>
  bool attempt(const std::vector<int> &nodes, Edit edit) {
    Cost before = costAround(nodes);
    if (before.bytes == 0)
      return false;
    std::vector<State> saved;
    saved.reserve(nodes.size());
    for (int node : nodes) {
      saved.push_back(states[node]);
      edit(states[node].offers);
      refresh(node);
    }
    if (costAround(nodes) < before)
      return true;
    for (size_t i = 0; i < nodes.size(); ++i)
      states[nodes[i]] = std::move(saved[i]);
    return false;
  }

  bool isHonoured(int node, const Offer &offer) const {
    const DimLayout &cut = states[node].assignment[offer.factor];
    return cut.merge(offer.layout) == cut;
  }

  /// Whether the node turns down any of the offers that are `chosen`.
  template <typename Predicate>
  bool loses(int node, Predicate chosen) const {
    return std::ranges::any_of(states[node].offers, [&](const Offer &offer) {
      return chosen(offer) && !isHonoured(node, offer);
    });
  }

  /// Tries to let each class, or each strand, win wherever it loses.
  bool promote(const std::map<int, std::vector<int>> &groups,
               int Offer::*group) {
    bool improved = false;
    for (const auto &[number, nodes] : groups) {
      auto inGroup = [&](const Offer &offer) { return offer.*group == number; };
      std::vector<int> losing;
      for (int node : nodes)
        if (loses(node, inGroup))
          losing.push_back(node);
      improved |= attempt(losing, [&](std::vector<Offer> &offers) {
        std::ranges::stable_partition(offers, inGroup);
      });
    }
    return improved;
  }

  /// Whether the node is light work that has a cut of the class by choice.
  bool canDrop(int index, int cutClass) const {
    const ShardingGraph::Node &node = graph.nodes[index];
    return !node.rule.heavy &&
           std::ranges::any_of(states[index].offers, [&](const Offer &offer) {
             const DimLayout &fixed = node.fixed[offer.factor];
             return offer.cutClass == cutClass && isHonoured(index, offer) &&
                    fixed.merge(offer.layout) != fixed;
           });
  }

  /// Tries an edit on each connected stretch of a class's nodes that `qualify`.
  template <typename Predicate, typename Edit>
  bool attemptRegions(const std::vector<int> &nodes, Predicate qualifies,
                      Edit edit) {
    bool improved = false;
    std::set<int> seenNodes, seenValues;
    for (int start : nodes) {
      std::vector<int> region;
      auto visit = [&](int node) {
        if (seenNodes.insert(node).second && qualifies(node))
          region.push_back(node);
      };
      visit(start);
      // NOLINTNEXTLINE(modernize-loop-convert): the region grows in the loop.
      for (size_t next = 0; next < region.size(); ++next) {
        const ShardingGraph::Node &node = graph.nodes[region[next]];
        for (const std::vector<int> *values : {&node.operands, &node.results})
          for (int value : *values)
            if (seenValues.insert(value).second)
              for (const Port &port : ports[value])
                visit(port.node);
      }
      improved |= attempt(region, edit);
    }
    return improved;
  }

  /// Tries to let each class win on each stretch of light work where it loses,
  /// as between an expert's two matmuls.
  bool promoteRegions() {
    bool improved = false;
    for (const auto &[number, nodes] : members) {
      auto inClass = [&](const Offer &offer) {
        return offer.cutClass == number;
      };
      improved |= attemptRegions(
          nodes,
          [&](int node) {
            return !graph.nodes[node].rule.heavy && loses(node, inClass);
          },
          [&](std::vector<Offer> &offers) {
            std::ranges::stable_partition(offers, inClass);
          });
    }
    return improved;
  }

  /// Tries to take each class away from each stretch of light work.
  bool dropRegions() {
    bool improved = false;
    for (const auto &[number, nodes] : members) {
      auto inClass = [&](const Offer &offer) {
        return offer.cutClass == number;
      };
      improved |= attemptRegions(
          nodes, [&](int node) { return canDrop(node, number); },
          [&](std::vector<Offer> &offers) { std::erase_if(offers, inClass); });
    }
    return improved;
  }

  /// The offers that would give one of a node's tensors that layout.
  std::vector<Offer> offersFor(int index, const Rule::TensorMap &tensor,
                               const Layout &layout) const {
    const ShardingGraph::Node &node = graph.nodes[index];
    std::vector<Offer> offers;
    for (size_t dim = 0; dim < tensor.size(); ++dim) {
      std::vector<DimLayout> parts =
          node.rule.splitDim(tensor[dim], layout.dims[dim]);
      for (size_t i = 0; i < parts.size(); ++i)
        if (!parts[i].isWhole() && !node.closed[tensor[dim][i]])
          offers.push_back(
              {kNoClass, tensor[dim][i], parts[i].without(node.reserved)});
    }
    return offers;
  }

  /// Tries to cut a node just as one of its users wants its result, which may
  /// be several changes of offers away.
  bool followUsers(int index) {
    const ShardingGraph::Node &node = graph.nodes[index];
    // An isolated user has its operand's pieces reduced once, so most ops gain
    // nothing by its cut. A lookup's gradient may, if it has few rows.
    bool followsAny = !node.rule.heavy &&
                      std::ranges::count(node.rule.factors, Rule::Kind::Reduced,
                                         &Rule::SizedFactor::kind) != 0;
    bool improved = false;
    for (size_t i = 0; i < node.results.size(); ++i)
      for (const Port &user : std::span(ports[node.results[i]]).subspan(1))
        if (int wanted = states[user.node].operands[user.index];
            wanted != states[index].results[i] &&
            (followsAny || !graph.nodes[user.node].isolated))
          improved |= attempt({index}, [&](std::vector<Offer> &offers) {
            offers = offersFor(index, node.rule.results[i], table[wanted]);
          });
    return improved;
  }

  /// Tries, node by node, to put each offer first or to drop it.
  bool adjustNodes() {
    bool improved = false;
    for (int node = 0; node < std::ssize(states); ++node) {
      for (ptrdiff_t i = std::ssize(states[node].offers); i-- > 0;) {
        bool honoured = isHonoured(node, states[node].offers[i]);
        improved |= attempt({node}, [&](std::vector<Offer> &offers) {
          auto offer = offers.begin() + i;
          if (honoured)
            offers.erase(offer);
          else
            std::rotate(offers.begin(), offer, offer + 1);
        });
      }
      improved |= followUsers(node);
    }
    return improved;
  }

  const ShardingGraph &graph;
  std::vector<std::vector<Port>> ports;
  TrafficTable table;
  std::vector<State> states;
  /// The nodes that each class reaches, and each strand.
  std::map<int, std::vector<int>> members, strands;
};

} // namespace

std::vector<Assignment> completeSharding(const ShardingGraph &graph) {
  ShardingGraph timed = graph;
  propagateTime(timed);
  return Search(timed).run();
}

} // namespace distopt
