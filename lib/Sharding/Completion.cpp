#include "distopt/Sharding/Completion.h"

#include "Choices.h"
#include "Partition.h"

#include <algorithm>
#include <unordered_map>

namespace distopt {
namespace {

/// Splitting heavy work comes first, and traffic only then.
struct Cost {
  int64_t work = 0;
  /// Summed over the ranks and the runs of loops, bytes can pass 2^63.
  __int128 bytes = 0;

  auto operator<=>(const Cost &) const = default;
};

/// Settles which of its offers each node takes, by local search.
class Search {
public:
  Search(const ShardingGraph &graph, const Ports &ports)
      : graph(graph), ports(ports), table(graph.mesh),
        choices(graph, cuts, table),
        offers(propagateOffers(graph, ports, cuts)), chosen(offers.size()),
        bytes(ports.size()), lastSeen(ports.size()) {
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
    }
    // The classes that reach furthest start out ahead.
    for (int node = 0; node < std::ssize(offers); ++node) {
      std::ranges::stable_sort(offers[node], {}, [&](const Offer &each) {
        return std::pair(-std::ssize(members[each.cutClass]), each.cutClass);
      });
      choose(node);
    }
    for (int value = 0; value < std::ssize(bytes); ++value)
      bytes[value] = bytesOf(value);
  }

  Completion run() && {
    constexpr int kMaxRounds = 8;
    for (int round = 0; round < kMaxRounds; ++round)
      if (!promote(members, &Offer::cutClass) &&
          !promote(strands, &Offer::strand) && !promoteRegions() &&
          !dropRegions() && !adjustNodes())
        break;
    while (dropRegions() || adjustNodes()) {
    }
    return {choices.assignments(), std::move(chosen)};
  }

private:
  static constexpr int kNoClass = -1;

  const Choice &choiceAt(int node) const { return choices[chosen[node]]; }
  bool isPartial(int layout) const {
    return !table.layouts[layout].partial.empty();
  }

  void choose(int node) {
    chosen[node] = choices.taking(graph.nodes[node].form, offers[node]);
  }

  std::optional<int64_t> elementsToFetch(int produced, const Port &user) {
    const Choice &choice = choiceAt(user.node);
    if (choice.maps.empty())
      return std::nullopt;
    int from = isPartial(produced) ? choice.reduced[user.index] : produced;
    return table.elements(produced, from) +
           table.fetched(from, choice.maps[user.index], choice.results[0]);
  }

  /// Each layout that the users need is made once, from the cheaper of the
  /// producer's and, if that is partial, the first one made from it.
  __int128 bytesOf(int value) {
    const Port &producer = ports[value].front();
    int produced = choiceAt(producer.node).results[producer.index];
    // The values that all layers use are mostly of this kind.
    if (!isPartial(produced) &&
        std::ranges::all_of(table.layouts[produced].dims,
                            &DimLayout::isUnsharded))
      return 0;
    made.assign(1, produced);
    int64_t elements = 0;
    for (const Port &user : std::span(ports[value]).subspan(1)) {
      int needed = choiceAt(user.node).operands[user.index];
      if (std::ranges::count(made, needed) != 0)
        continue;
      int64_t least = table.elements(produced, needed);
      if (made.size() > 1 && isPartial(produced))
        least = std::min(least, table.elements(made[1], needed));
      int64_t fetched = elementsToFetch(produced, user).value_or(least);
      elements += std::min(least, fetched);
      if (least <= fetched)
        made.push_back(needed);
    }
    return __int128{elements} * graph.elementBytes[value];
  }

  template <typename Visit>
  void forEachValueOf(int index, Visit visit) const {
    std::ranges::for_each(graph.nodes[index].operands, visit);
    std::ranges::for_each(graph.nodes[index].results, visit);
  }

  /// The heavy work of `nodes`, and `price` of each of their values.
  template <typename Price>
  Cost costAround(std::span<const int> nodes, Price price) {
    Cost cost;
    ++sweeps;
    for (int node : nodes) {
      cost.work += choiceAt(node).work;
      forEachValueOf(node, [&](int value) {
        if (std::exchange(lastSeen[value], sweeps) != sweeps)
          cost.bytes += price(value);
      });
    }
    return cost;
  }

  /// Edits the offers of `nodes`, and keeps the edit if it lowers the cost.
  template <typename Edit>
  bool attempt(std::span<const int> nodes, Edit edit) {
    Cost before = costAround(nodes, [&](int value) { return bytes[value]; });
    if (before.bytes == 0)
      return false;
    std::vector<std::vector<Offer>> saved;
    saved.reserve(nodes.size());
    for (int node : nodes) {
      saved.push_back(offers[node]);
      edit(offers[node]);
      choose(node);
    }
    if (costAround(nodes, [&](int value) { return bytesOf(value); }) < before) {
      costAround(nodes,
                 [&](int value) { return bytes[value] = bytesOf(value); });
      return true;
    }
    for (size_t i = 0; i < nodes.size(); ++i) {
      offers[nodes[i]] = std::move(saved[i]);
      choose(nodes[i]);
    }
    return false;
  }

  bool isHonoured(int node, const Offer &offer) {
    return choices.honours(chosen[node], offer);
  }

  /// Whether the node turns down any of the offers that are `meant`.
  template <typename Predicate>
  bool loses(int node, Predicate meant) {
    return std::ranges::any_of(offers[node], [&](const Offer &offer) {
      return meant(offer) && !isHonoured(node, offer);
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
      improved |= attempt(losing, [&](std::vector<Offer> &list) {
        std::ranges::stable_partition(list, inGroup);
      });
    }
    return improved;
  }

  /// Whether the node is light work that has a cut of the class by choice.
  bool canDrop(int node, int cutClass) {
    int fixed = choices.taking(graph.nodes[node].form, {});
    return !graph.formOf(node).rule.heavy &&
           std::ranges::any_of(offers[node], [&](const Offer &offer) {
             return offer.cutClass == cutClass && isHonoured(node, offer) &&
                    !choices.honours(fixed, offer);
           });
  }

  /// The connected stretches of `nodes`, in the order of their first.
  std::vector<std::vector<int>> regionsOf(std::span<const int> nodes) const {
    Partition partition;
    std::unordered_map<int, int> memberWithValue;
    for (int node : nodes) {
      int member = partition.add();
      forEachValueOf(node, [&](int value) {
        partition.unite(
            memberWithValue.try_emplace(value, member).first->second, member);
      });
    }
    std::vector<std::vector<int>> regions;
    std::vector<int> regionOfLeader(nodes.size(), -1);
    for (int member = 0; member < std::ssize(nodes); ++member) {
      int &region = regionOfLeader[partition.leaderOf(member)];
      if (region == -1) {
        region = static_cast<int>(regions.size());
        regions.emplace_back();
      }
      regions[region].push_back(nodes[member]);
    }
    return regions;
  }

  /// Tries an edit on each connected stretch of a class's nodes that `qualify`.
  template <typename Predicate, typename Edit>
  bool attemptRegions(const std::vector<int> &nodes, Predicate qualifies,
                      Edit edit) {
    std::vector<int> qualified;
    std::ranges::copy_if(nodes, std::back_inserter(qualified), qualifies);
    bool improved = false;
    for (const std::vector<int> &region : regionsOf(qualified))
      improved |= attempt(region, edit);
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
            return !graph.formOf(node).rule.heavy && loses(node, inClass);
          },
          [&](std::vector<Offer> &list) {
            std::ranges::stable_partition(list, inClass);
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
          [&](std::vector<Offer> &list) { std::erase_if(list, inClass); });
    }
    return improved;
  }

  /// The offers that would give one of a form's tensors that layout.
  std::vector<Offer> offersFor(const ShardingGraph::Form &form,
                               const Rule::TensorMap &tensor,
                               const Layout &layout) {
    std::vector<Offer> found;
    for (size_t dim = 0; dim < tensor.size(); ++dim) {
      std::vector<DimLayout> parts =
          form.rule.splitDim(tensor[dim], layout.dims[dim]);
      for (size_t i = 0; i < parts.size(); ++i)
        if (!parts[i].isUnsharded() && !form.closed[tensor[dim][i]])
          found.push_back({kNoClass, tensor[dim][i],
                           cuts.numberOf(parts[i].without(form.reserved))});
    }
    return found;
  }

  /// Tries to cut a node just as one of its users wants its result, which may
  /// be several changes of offers away.
  bool followUsers(int node) {
    const ShardingGraph::Form &form = graph.formOf(node);
    const std::vector<int> &results = graph.nodes[node].results;
    // An isolated user has its operand's pieces reduced once, so most ops gain
    // nothing by its cut. A lookup's gradient may, if it has few rows.
    bool followsAny = !form.rule.heavy &&
                      std::ranges::count(form.rule.factors, Rule::Kind::Reduced,
                                         &Rule::SizedFactor::kind) != 0;
    bool improved = false;
    for (size_t i = 0; i < results.size(); ++i)
      for (const Port &user : std::span(ports[results[i]]).subspan(1))
        if (int wanted = choiceAt(user.node).operands[user.index];
            wanted != choiceAt(node).results[i] &&
            (followsAny || !graph.formOf(user.node).isolated))
          improved |= attempt({&node, 1}, [&](std::vector<Offer> &list) {
            list = offersFor(form, form.rule.results[i], table.layouts[wanted]);
          });
    return improved;
  }

  /// Tries, node by node, to put each offer first or to drop it.
  bool adjustNodes() {
    bool improved = false;
    for (int node = 0; node < std::ssize(offers); ++node) {
      for (ptrdiff_t i = std::ssize(offers[node]); i-- > 0;) {
        bool honoured = isHonoured(node, offers[node][i]);
        improved |= attempt({&node, 1}, [&](std::vector<Offer> &list) {
          auto offer = list.begin() + i;
          if (honoured)
            list.erase(offer);
          else
            std::rotate(list.begin(), offer, offer + 1);
        });
      }
      improved |= followUsers(node);
    }
    return improved;
  }

  const ShardingGraph &graph;
  const Ports &ports;
  Cuts cuts;
  TrafficTable table;
  Choices choices;
  /// By node, in order of precedence. An offer that is dropped leaves its list.
  std::vector<std::vector<Offer>> offers;
  /// By node, the choice that its offers make.
  std::vector<int> chosen;
  /// The nodes that each class reaches, and each strand.
  std::map<int, std::vector<int>> members, strands;
  /// By value, what its reshards move as the choices stand.
  std::vector<__int128> bytes;
  /// By value, the last of the `sweeps` of `costAround` that counted it.
  std::vector<int64_t> lastSeen;
  int64_t sweeps = 0;
  /// Room for `bytesOf`.
  std::vector<int> made;
};

} // namespace

Completion completeSharding(ShardingGraph graph) {
  Ports ports = portsByValue(graph);
  propagateTime(graph, ports);
  return Search(graph, ports).run();
}

} // namespace distopt
