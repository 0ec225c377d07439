// Completion chooses every op's sharding. Propagation (Propagation.cpp) first
// gives each node its candidate shardings. A node takes its candidates in order
// and skips those whose axes are taken, so the order decides each conflict.
// This file searches for good orders.
//
// The candidates that propagated from one another are a *family*, such as the
// batch, the residual width or one layer's heads. Families that reach more
// nodes start ahead. The search then tries five moves, from coarse to fine, and
// keeps a change if it lowers the heavy work of a rank, or else the bytes that
// reshards move:
//
// 1. Put a family first on every node where it loses.
// 2. Do the same for a *component*, which is a connected part of a family whose
//    candidates are all in conflict. Attention's scores need this, since the
//    sequence is on both of their dims and so competes with itself.
// 3. Put a family first on one connected region of light ops where it loses.
// 4. Remove a family from one connected region of light ops.
// 5. On a single node, put a candidate first or remove it, or shard the node
//    just as one of its users wants.
//
// A move that helps sends the search back to the first. Coarse moves come first
// because a decision made op by op stops at the first op that prefers
// otherwise.
//
// For example, take five layers on a mesh with x = 4, where the batch and every
// weight are sharded over x:
//
//   h: [rows{x}, width]      w: [width{x}, width]
//   h = activation(matmul(h, w))      with the rule [m, k], [k, n] -> [m, n]
//
// A matmul has the candidate m{x} from the batch's family and k{x} from its
// weight's, and it cannot take both. The batch's family reaches every layer, so
// it starts ahead.
//
// - With 4096 rows of width 16, that order stands. A layer all-gathers its
//   weight, which moves 3 * 16 * 16 = 768 elements. This is FSDP.
// - With 16 rows of width 4096, that all-gather would move 50 million elements,
//   so move 1 puts the weight's family first. The matmul becomes row-parallel,
//   and the reduce-scatter of its partial result moves only
//   3 * 16 * 4096 = 196,608 elements.

#include "distopt/Sharding/Completion.h"

#include "NodeShardings.h"
#include "UnionFind.h"

#include <algorithm>
#include <unordered_map>

namespace distopt {
namespace {

/// Costs compare by a rank's heavy work first, and by traffic only then.
struct Cost {
  int64_t work = 0;
  /// Summed over the ranks and the runs of loops, bytes can pass 2^63.
  __int128 bytes = 0;

  auto operator<=>(const Cost &) const = default;
};

/// Settles which of its candidates each node takes.
class LocalSearch {
public:
  LocalSearch(const ShardingGraph &graph, const Ports &ports)
      : graph(graph), ports(ports), table(graph.mesh),
        shardings(graph, dimLayouts, table),
        candidates(propagateCandidates(graph, ports, dimLayouts)),
        chosen(candidates.size()), bytes(ports.size()), lastSeen(ports.size()) {
    for (int node = 0; node < std::ssize(candidates); ++node) {
      auto join = [&](std::vector<int> &nodes) {
        if (nodes.empty() || nodes.back() != node)
          nodes.push_back(node);
      };
      for (const CandidateSharding &candidate : candidates[node]) {
        join(families[candidate.family]);
        if (candidate.component != -1)
          join(components[candidate.component]);
      }
    }
    // The families that reach the most nodes start out ahead.
    for (int node = 0; node < std::ssize(candidates); ++node) {
      std::ranges::stable_sort(
          candidates[node], {}, [&](const CandidateSharding &each) {
            return std::pair(-std::ssize(families[each.family]), each.family);
          });
      choose(node);
    }
    for (int value = 0; value < std::ssize(bytes); ++value)
      bytes[value] = bytesOf(value);
  }

  Completion run() && {
    constexpr int kMaxRounds = 8;
    for (int round = 0; round < kMaxRounds; ++round)
      if (!promote(families, &CandidateSharding::family) &&
          !promote(components, &CandidateSharding::component) &&
          !promoteRegions() && !dropRegions() && !adjustNodes())
        break;
    while (dropRegions() || adjustNodes()) {
    }
    return {shardings.assignments(), std::move(chosen)};
  }

private:
  static constexpr int kNoFamily = -1;

  const NodeSharding &shardingAt(int node) const {
    return shardings[chosen[node]];
  }
  bool isPartial(int layout) const {
    return !table.layouts[layout].partial.empty();
  }

  void choose(int node) {
    chosen[node] =
        shardings.withCandidates(graph.nodes[node].signature, candidates[node]);
  }

  /// Returns the traffic if `user` fetches from the producer's layout, or
  /// nothing if that op cannot fetch.
  std::optional<int64_t> elementsToFetch(int produced, const Port &user) {
    const NodeSharding &sharding = shardingAt(user.node);
    if (sharding.maps.empty())
      return std::nullopt;
    int from = isPartial(produced) ? sharding.reduced[user.index] : produced;
    return table.elements(produced, from) +
           table.fetched(from, sharding.maps[user.index], sharding.results[0]);
  }

  /// Returns the bytes that the value's reshards move. Each layout that the
  /// users need is made once. Its source is the producer's layout or, if that
  /// is partial and this is cheaper, the first layout made from it.
  __int128 bytesOf(int value) {
    const Port &producer = ports[value].front();
    int produced = shardingAt(producer.node).results[producer.index];
    // A replicated value needs no communication. Most of the values that all
    // layers use are replicated, so this saves many visits.
    if (!isPartial(produced) &&
        std::ranges::all_of(table.layouts[produced].dims,
                            &DimLayout::isUnsharded))
      return 0;
    made.assign(1, produced);
    int64_t elements = 0;
    for (const Port &user : std::span(ports[value]).subspan(1)) {
      int needed = shardingAt(user.node).operands[user.index];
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

  /// Adds up the heavy work of `nodes`, and the `price` of each value that they
  /// read or define.
  template <typename Price>
  Cost costAround(std::span<const int> nodes, Price price) {
    Cost cost;
    ++sweeps;
    for (int node : nodes) {
      cost.work += shardingAt(node).work;
      forEachValueOf(node, [&](int value) {
        if (std::exchange(lastSeen[value], sweeps) != sweeps)
          cost.bytes += price(value);
      });
    }
    return cost;
  }

  /// Edits the candidates of `nodes`, and keeps the edit if it lowers the cost.
  template <typename Edit>
  bool attempt(std::span<const int> nodes, Edit edit) {
    Cost before = costAround(nodes, [&](int value) { return bytes[value]; });
    if (before.bytes == 0)
      return false;
    std::vector<std::vector<CandidateSharding>> saved;
    saved.reserve(nodes.size());
    for (int node : nodes) {
      saved.push_back(candidates[node]);
      edit(candidates[node]);
      choose(node);
    }
    if (costAround(nodes, [&](int value) { return bytesOf(value); }) < before) {
      costAround(nodes,
                 [&](int value) { return bytes[value] = bytesOf(value); });
      return true;
    }
    for (size_t i = 0; i < nodes.size(); ++i) {
      candidates[nodes[i]] = std::move(saved[i]);
      choose(nodes[i]);
    }
    return false;
  }

  bool isHonoured(int node, const CandidateSharding &candidate) {
    return shardings.honours(chosen[node], candidate);
  }

  /// Returns whether the node turns down any candidate for which `meant` holds.
  template <typename Predicate>
  bool loses(int node, Predicate meant) {
    return std::ranges::any_of(
        candidates[node], [&](const CandidateSharding &candidate) {
          return meant(candidate) && !isHonoured(node, candidate);
        });
  }

  /// Moves 1 and 2: tries to let each family, or each component, win wherever
  /// it loses.
  bool promote(const std::map<int, std::vector<int>> &groups,
               int CandidateSharding::*group) {
    bool improved = false;
    for (const auto &[number, nodes] : groups) {
      auto inGroup = [&](const CandidateSharding &candidate) {
        return candidate.*group == number;
      };
      std::vector<int> losing;
      for (int node : nodes)
        if (loses(node, inGroup))
          losing.push_back(node);
      improved |= attempt(losing, [&](std::vector<CandidateSharding> &list) {
        std::ranges::stable_partition(list, inGroup);
      });
    }
    return improved;
  }

  /// Returns whether the node is a light op that takes a candidate of the
  /// family which its annotations do not demand.
  bool canDrop(int node, int family) {
    int fixed = shardings.withCandidates(graph.nodes[node].signature, {});
    return !graph.signatureOf(node).rule.heavy &&
           std::ranges::any_of(candidates[node],
                               [&](const CandidateSharding &candidate) {
                                 return candidate.family == family &&
                                        isHonoured(node, candidate) &&
                                        !shardings.honours(fixed, candidate);
                               });
  }

  /// Divides `nodes` into connected regions, ordered by their first nodes.
  std::vector<std::vector<int>> regionsOf(std::span<const int> nodes) const {
    UnionFind connected;
    std::unordered_map<int, int> memberWithValue;
    for (int node : nodes) {
      int member = connected.add();
      forEachValueOf(node, [&](int value) {
        connected.unite(
            memberWithValue.try_emplace(value, member).first->second, member);
      });
    }
    std::vector<std::vector<int>> regions;
    std::vector<int> regionOfRoot(nodes.size(), -1);
    for (int member = 0; member < std::ssize(nodes); ++member) {
      int &region = regionOfRoot[connected.rootOf(member)];
      if (region == -1) {
        region = static_cast<int>(regions.size());
        regions.emplace_back();
      }
      regions[region].push_back(nodes[member]);
    }
    return regions;
  }

  /// Tries an edit on each connected region of those `nodes` that qualify.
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

  /// Move 3: tries to let each family win on each region of light ops where it
  /// loses, as between an expert's two matmuls.
  bool promoteRegions() {
    bool improved = false;
    for (const auto &[number, nodes] : families) {
      auto inFamily = [&](const CandidateSharding &candidate) {
        return candidate.family == number;
      };
      improved |= attemptRegions(
          nodes,
          [&](int node) {
            return !graph.signatureOf(node).rule.heavy && loses(node, inFamily);
          },
          [&](std::vector<CandidateSharding> &list) {
            std::ranges::stable_partition(list, inFamily);
          });
    }
    return improved;
  }

  /// Move 4: tries to remove each family from each region of light ops.
  bool dropRegions() {
    bool improved = false;
    for (const auto &[number, nodes] : families) {
      auto inFamily = [&](const CandidateSharding &candidate) {
        return candidate.family == number;
      };
      improved |= attemptRegions(
          nodes, [&](int node) { return canDrop(node, number); },
          [&](std::vector<CandidateSharding> &list) {
            std::erase_if(list, inFamily);
          });
    }
    return improved;
  }

  /// Returns the candidates that would give one of a signature's tensors the
  /// layout.
  std::vector<CandidateSharding>
  candidatesFor(const ShardingGraph::OpSignature &signature,
                const Rule::TensorMap &tensor, const Layout &layout) {
    std::vector<CandidateSharding> found;
    for (size_t dim = 0; dim < tensor.size(); ++dim) {
      std::vector<DimLayout> parts =
          signature.rule.splitDim(tensor[dim], layout.dims[dim]);
      for (size_t i = 0; i < parts.size(); ++i)
        if (!parts[i].isUnsharded() && !signature.closed[tensor[dim][i]])
          found.push_back(
              {kNoFamily, tensor[dim][i],
               dimLayouts.numberOf(parts[i].without(signature.reserved))});
    }
    return found;
  }

  /// Tries to shard a node just as one of its users wants its result. That
  /// sharding may be several single edits away.
  bool followUsers(int node) {
    const ShardingGraph::OpSignature &signature = graph.signatureOf(node);
    const std::vector<int> &results = graph.nodes[node].results;
    // An isolated user has its partial operand reduced only once, so most ops
    // gain nothing by following it. The gradient of a lookup may gain, if it
    // has few rows.
    bool followsAny =
        !signature.rule.heavy &&
        std::ranges::count(signature.rule.factors, Rule::Kind::Reduced,
                           &Rule::SizedFactor::kind) != 0;
    bool improved = false;
    for (size_t i = 0; i < results.size(); ++i)
      for (const Port &user : std::span(ports[results[i]]).subspan(1))
        if (int wanted = shardingAt(user.node).operands[user.index];
            wanted != shardingAt(node).results[i] &&
            (followsAny || !graph.signatureOf(user.node).isolated))
          improved |=
              attempt({&node, 1}, [&](std::vector<CandidateSharding> &list) {
                list = candidatesFor(signature, signature.rule.results[i],
                                     table.layouts[wanted]);
              });
    return improved;
  }

  /// Move 5: tries, node by node, to put each candidate first or to remove it.
  bool adjustNodes() {
    bool improved = false;
    for (int node = 0; node < std::ssize(candidates); ++node) {
      for (ptrdiff_t i = std::ssize(candidates[node]); i-- > 0;) {
        bool honoured = isHonoured(node, candidates[node][i]);
        improved |=
            attempt({&node, 1}, [&](std::vector<CandidateSharding> &list) {
              auto candidate = list.begin() + i;
              if (honoured)
                list.erase(candidate);
              else
                std::rotate(list.begin(), candidate, candidate + 1);
            });
      }
      improved |= followUsers(node);
    }
    return improved;
  }

  const ShardingGraph &graph;
  const Ports &ports;
  DimLayouts dimLayouts;
  TrafficTable table;
  NodeShardings shardings;
  /// Each node's candidates, in order of precedence.
  std::vector<std::vector<CandidateSharding>> candidates;
  /// For each node, the number of the sharding that its candidates lead to.
  std::vector<int> chosen;
  /// The nodes that each family and each component reaches.
  std::map<int, std::vector<int>> families, components;
  /// For each value, the bytes that its reshards move under the present
  /// shardings.
  std::vector<__int128> bytes;
  /// For each value, the last sweep of `costAround` that counted it.
  std::vector<int64_t> lastSeen;
  int64_t sweeps = 0;
  /// Scratch space for `bytesOf`.
  std::vector<int> made;
};

} // namespace

Completion completeSharding(ShardingGraph graph) {
  Ports ports = portsByValue(graph);
  propagateTime(graph, ports);
  return LocalSearch(graph, ports).run();
}

} // namespace distopt
