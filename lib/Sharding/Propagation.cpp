#include "Propagation.h"

#include "Partition.h"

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

using Form = ShardingGraph::Form;

/// Returns the part of a cut that a form's factor lets through.
using Filter =
    std::function<DimLayout(const Form &, int factor, const DimLayout &)>;

/// How cuts pass between a form's factors and the dims of its tensors.
class Passages {
public:
  /// A dim of an operand or a result, and its cut.
  struct Exit {
    bool isResult = false;
    int index = 0, dim = 0, cut = 0;
  };
  struct Entrance {
    /// Factors, each with its cut.
    std::vector<std::pair<int, int>> passed;
    /// The axes that meet a factor which is needed whole.
    std::vector<Axes> blocked;
  };

  Passages(const ShardingGraph &graph, Cuts &cuts, Filter filter)
      : filter(std::move(filter)), graph(graph), cuts(cuts),
        exits(graph.forms.size()), entrances(graph.forms.size()) {}

  const std::vector<Exit> &leave(int form, int factor, int cut) {
    auto [entry, isNew] = exits[form].try_emplace({factor, cut});
    if (isNew)
      entry->second = findExits(graph.forms[form], factor, cuts[cut]);
    return entry->second;
  }

  const Entrance &enter(int form, const Port &port, int dim, int cut) {
    auto [entry, isNew] =
        entrances[form].try_emplace({port.isResult, port.index, dim, cut});
    if (isNew)
      entry->second = findEntrance(graph.forms[form], port, dim, cuts[cut]);
    return entry->second;
  }

  const Filter filter;

private:
  std::vector<Exit> findExits(const Form &form, int factor,
                              const DimLayout &cut) {
    const Rule &rule = form.rule;
    Assignment alone = rule.unsharded();
    alone[factor] = cut;
    std::vector<Exit> found;
    auto add = [&](bool isResult, int index, const Layout &layout) {
      const Rule::TensorMap &tensor =
          (isResult ? rule.results : rule.operands)[index];
      for (int dim = 0; dim < std::ssize(tensor); ++dim)
        if (std::ranges::count(tensor[dim], factor) != 0 &&
            !layout.dims[dim].isUnsharded())
          found.push_back(
              {isResult, index, dim, cuts.numberOf(layout.dims[dim])});
    };
    for (int i = 0; i < std::ssize(rule.operands) && !form.isolated; ++i)
      add(/*isResult=*/false, i, rule.operandLayout(i, alone));
    for (int i = 0; i < std::ssize(rule.results); ++i)
      add(/*isResult=*/true, i, Rule::layoutOf(rule.results[i], alone));
    return found;
  }

  Entrance findEntrance(const Form &form, const Port &port, int dim,
                        const DimLayout &cut) {
    const Rule &rule = form.rule;
    const std::vector<int> &factors =
        (port.isResult ? rule.results : rule.operands)[port.index][dim];
    std::vector<DimLayout> parts = rule.splitDim(factors, cut);
    Entrance found;
    for (size_t i = 0; i < parts.size(); ++i) {
      Rule::Kind kind = rule.factors[factors[i]].kind;
      if (parts[i].isUnsharded() || kind == Rule::Kind::Given)
        continue;
      if (kind == Rule::Kind::Unsharded) {
        if (!port.isResult)
          found.blocked.push_back(parts[i].axes());
      } else if (DimLayout passed = filter(form, factors[i], parts[i]);
                 !passed.isUnsharded()) {
        found.passed.emplace_back(factors[i], cuts.numberOf(passed));
      }
    }
    return found;
  }

  const ShardingGraph &graph;
  Cuts &cuts;
  /// By form.
  std::vector<std::map<std::pair<int, int>, std::vector<Exit>>> exits;
  std::vector<std::map<std::array<int, 4>, Entrance>> entrances;
};

/// Carries cuts from factors to the dims that hold them, and on to the factors
/// of the nodes at those dims' other ends.
class Flood {
public:
  Flood(const ShardingGraph &graph, const Ports &ports, Cuts &cuts,
        Filter filter)
      : graph(graph), ports(ports), cuts(cuts),
        passages(graph, cuts, std::move(filter)), offers(graph.nodes.size()),
        crossings(ports.size()) {}

  /// Starts from `seed(cut)` for each fixed cut.
  void spread(const std::function<DimLayout(const DimLayout &)> &seed) {
    for (int node = 0; node < std::ssize(graph.nodes); ++node) {
      const Assignment &fixed = graph.formOf(node).fixed;
      for (int factor = 0; factor < std::ssize(fixed); ++factor)
        if (!fixed[factor].isUnsharded())
          start(node, factor, seed(fixed[factor]), kUnlimited);
    }
  }

  void addDetours() {
    constexpr int kReach = 4;
    for (const auto &[port, axes] : std::exchange(blocked, {}))
      if (std::optional<int> factor = detourFor(port, axes)) {
        const Form &form = graph.formOf(port.node);
        DimLayout cut({{form.rule.factors[*factor].size, axes}});
        start(port.node, *factor, passages.filter(form, *factor, cut), kReach);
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
    int dim = 0, cut = 0;
    int cutClass = 0;
    std::vector<Place> ends;
  };

  void start(int node, int factor, const DimLayout &cut, int reach) {
    if (cut.isUnsharded())
      return;
    arrive(node, {classes.add(), factor, cuts.numberOf(cut)}, reach);
    for (; !pending.empty(); pending.pop_front())
      if (pending.front().second != 0)
        leave(pending.front().first, pending.front().second);
  }

  /// The operand's largest factor that nothing else wants and that `axes`
  /// divide.
  std::optional<int> detourFor(const Port &port, const Axes &axes) const {
    const Rule &rule = graph.formOf(port.node).rule;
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

  bool compete(const Offer &left, const Offer &right) {
    if (left.factor == right.factor)
      return false;
    auto [entry, isNew] = rivals.try_emplace({left.cut, right.cut});
    if (isNew)
      entry->second = overlaps(cuts[left.cut].axes(), cuts[right.cut].axes());
    return entry->second;
  }

  void findStrands() {
    Partition strands;
    for (std::vector<Offer> &list : offers)
      for (Offer &offer : list)
        if (std::ranges::any_of(list, [&](const Offer &other) {
              return compete(other, offer);
            }))
          offer.strand = strands.add();
    for (const std::vector<Crossing> &ofValue : crossings)
      for (const Crossing &crossing : ofValue) {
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
      if (known.factor == offer.factor && known.cut == offer.cut)
        return classes.unite(known.cutClass, offer.cutClass);
    pending.emplace_back(Place(node, offers[node].size()), reach);
    offers[node].push_back(offer);
  }

  void leave(Place place, int reach) {
    const ShardingGraph::Node &from = graph.nodes[place.first];
    Offer offer = offers[place.first][place.second];
    for (Passages::Exit exit :
         passages.leave(from.form, offer.factor, offer.cut)) {
      // The node of a program's result makes no value.
      if (exit.isResult && from.results.empty())
        continue;
      int value = (exit.isResult ? from.results : from.operands)[exit.index];
      auto known = std::ranges::find_if(crossings[value], [&](auto &each) {
        return each.dim == exit.dim && each.cut == exit.cut;
      });
      if (known != crossings[value].end()) {
        known->ends.push_back(place);
        classes.unite(known->cutClass, offer.cutClass);
        continue;
      }
      crossings[value].push_back({exit.dim, exit.cut, offer.cutClass, {place}});
      for (const Port &port : ports[value])
        enter(port, exit.dim, exit.cut, offer.cutClass, reach);
    }
  }

  void enter(const Port &port, int dim, int cut, int cutClass, int reach) {
    const Rule &rule = graph.formOf(port.node).rule;
    if (reach != kUnlimited && (rule.heavy || rule.operands.empty()))
      return;
    const Passages::Entrance &entrance =
        passages.enter(graph.nodes[port.node].form, port, dim, cut);
    for (const Axes &axes : entrance.blocked)
      blocked.emplace_back(port, axes);
    for (auto [factor, passed] : entrance.passed)
      arrive(port.node, {cutClass, factor, passed},
             reach == kUnlimited ? reach : reach - 1);
  }

  const ShardingGraph &graph;
  const Ports &ports;
  Cuts &cuts;
  Passages passages;
  std::vector<std::vector<Offer>> offers;
  /// Each with the number of further ops that it may reach.
  std::deque<std::pair<Place, int>> pending;
  /// By value.
  std::vector<std::vector<Crossing>> crossings;
  /// The cuts that met a factor which is needed whole.
  std::vector<std::pair<Port, Axes>> blocked;
  /// Whether two cuts have an axis in common.
  std::map<std::pair<int, int>, bool> rivals;
  Partition classes;
};

} // namespace

void propagateTime(ShardingGraph &graph, const Ports &ports) {
  Axes time = graph.mesh.timeAxes();
  if (time.empty())
    return;
  auto onlyTime = [&](const DimLayout &cut) { return cut.only(time); };
  auto filter = [&](const Form &form, int factor, const DimLayout &cut) {
    return form.repeated && !form.rule.factors[factor].isMapped()
               ? cut.without(form.reserved).only(time)
               : DimLayout(cut.size());
  };
  Cuts cuts;
  Flood flood(graph, ports, cuts, filter);
  flood.spread(onlyTime);
  std::vector<std::vector<Offer>> offers = std::move(flood).finish();

  std::map<std::array<int, 3>, int> timedForms;
  for (size_t node = 0; node < offers.size(); ++node) {
    int &form = graph.nodes[node].form;
    for (const Offer &offer : offers[node]) {
      auto [entry, isNew] = timedForms.try_emplace(
          {form, offer.factor, offer.cut}, graph.forms.size());
      if (isNew) {
        Form timed = graph.forms[form];
        timed.rule.tryShard(timed.fixed, offer.factor, cuts[offer.cut]);
        graph.forms.push_back(std::move(timed));
      }
      form = entry->second;
    }
  }
}

std::vector<std::vector<Offer>>
propagateOffers(const ShardingGraph &graph, const Ports &ports, Cuts &cuts) {
  Axes time = graph.mesh.timeAxes();
  auto withoutTime = [&](const DimLayout &cut) { return cut.without(time); };
  auto filter = [&](const Form &form, int factor, const DimLayout &cut) {
    const DimLayout &own = form.fixed[factor];
    if (form.closed[factor])
      return cut == withoutTime(own) ? cut : DimLayout(cut.size());
    DimLayout free = cut.without(subtract(axesOf(form.fixed), own.axes()))
                         .without(form.reserved);
    return own.merge(free) ? free : DimLayout(cut.size());
  };
  Flood flood(graph, ports, cuts, filter);
  flood.spread(withoutTime);
  flood.addDetours();
  return std::move(flood).finish();
}

} // namespace distopt
