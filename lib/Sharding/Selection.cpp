// Selection decides how one op runs, once completion has sharded its results:
// which layout each operand must have, and over which axes the results are
// partial.
//
// 1. The results' shardings fix the parallel factors.
// 2. An axis that is still free goes to a reduced factor on which an operand
//    arrives sharded, which makes the results partial. A light op does this
//    only if it moves no more than gathering the operand would.
// 3. The partial operands of a linear op stay partial where that costs nothing.
// 4. An op with mapped factors fetches its elements, if that moves less than a
//    reshard would.
//
// For example, on a mesh with x = 4, and with results that are to be unsharded:
//
//   p = matmul(a: [8, 64{x}], w: [64{x}, 16])     [8, 16], sum{x}, by 2
//   q = matmul(b: [8, 64{x}], v: [64{x}, 16])     [8, 16], sum{x}, by 2
//   s = p + q                                     [8, 16], sum{x}, by 3
//   t = tanh(s)                                   needs s reduced
//
// The two row-parallel matmuls so share one all-reduce, just before the tanh.

#include "distopt/Sharding/Selection.h"

#include "distopt/Sharding/Reshard.h"

#include <algorithm>
#include <numeric>

namespace distopt {
namespace {

using Linearity = Rule::Linearity;

Axes intersect(const Axes &left, const Axes &right) {
  Axes common;
  std::ranges::copy_if(left, std::back_inserter(common), [&](const Axis &axis) {
    return subtract({axis}, right).empty();
  });
  return common;
}

class Selector {
public:
  Selector(const Mesh &mesh, const Rule &rule,
           const std::vector<IncomingOperand> &operands, bool feedsSum)
      : mesh(mesh), rule(rule), operands(operands), feedsSum(feedsSum),
        first(mesh.axes.size(), 0) {}

  Implementation select(const std::vector<Layout> &results) const {
    Assignment assignment = rule.assignmentOf(results);
    for (size_t operand : operandsByPrecedence()) {
      rule.tryShard(assignment, rule.operands[operand],
                    operands[operand].layout, Rule::Kind::Taken);
      shardReducedFactors(assignment, operand);
    }

    Implementation chosen = implement(rule.withoutFetching(assignment));
    keepPartials(chosen);
    return rule.maps.empty() ? chosen : fetchIfCheaper(chosen, assignment);
  }

private:
  /// Pinned operands come first, and then larger operands, which cost more to
  /// move.
  std::vector<size_t> operandsByPrecedence() const {
    std::vector<size_t> order(operands.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater<>(), [&](size_t i) {
      return std::pair(operands[i].pinned,
                       product(operands[i].layout.shape()).typical());
    });
    return order;
  }

  Implementation implement(const Assignment &assignment) const {
    Implementation implementation{assignment, {}, {}};
    for (size_t i = 0; i < operands.size(); ++i)
      implementation.operands.push_back(rule.operandLayout(i, assignment));
    for (size_t i = 0; i < rule.results.size(); ++i)
      implementation.results.push_back(rule.resultLayout(i, assignment));
    return implementation;
  }

  int64_t trafficBetween(const Layout &from, const Layout &to) const {
    Axes time = mesh.timeAxes();
    return reshardTraffic(mesh, from.without(time), to.without(time));
  }

  int64_t trafficOfOperands(const Implementation &trial) const {
    int64_t traffic = 0;
    for (size_t i = 0; i < operands.size(); ++i)
      traffic += trafficBetween(operands[i].layout, trial.operands[i]);
    return traffic;
  }

  int64_t trafficOf(const Assignment &assignment) const {
    Implementation trial = implement(assignment);
    int64_t traffic = trafficOfOperands(trial);
    for (const Layout &result : trial.results)
      traffic += trafficBetween(result, result.withPartial({}));
    return traffic;
  }

  /// An op that fetches takes its operands in whatever sharding they come, once
  /// they are reduced.
  Implementation fetchIfCheaper(const Implementation &local,
                                const Assignment &assignment) const {
    Axes time = mesh.timeAxes();
    Implementation fetching = implement(assignment);
    const Layout &result = fetching.results[0];
    int64_t fetched = 0;
    for (size_t i = 0; i < operands.size(); ++i) {
      const Layout &produced = operands[i].layout;
      if (overlaps(produced.partial, time))
        return local;
      if (produced.partial.empty())
        fetching.operands[i] = produced;
      fetched += Exchange{fetching.operands[i].without(time),
                          result.without(time), rule.maps[i]}
                     .traffic(mesh);
    }
    bool isCheaper =
        trafficOfOperands(fetching) + fetched <
        trafficOfOperands(local) + trafficBetween(local.results[0], result);
    return isCheaper && rule.canFetch(mesh, fetching.operands, result)
               ? fetching
               : local;
  }

  void shardReducedFactors(Assignment &assignment, size_t operand) const {
    Assignment sharded = assignment;
    rule.tryShard(sharded, rule.operands[operand], operands[operand].layout,
                  Rule::Kind::Reduced);
    if (sharded == assignment)
      return;
    bool gainsTime = overlaps(subtract(axesOf(sharded), axesOf(assignment)),
                              mesh.timeAxes());
    if (rule.heavy || operands[operand].pinned || gainsTime ||
        trafficOf(sharded) <= trafficOf(assignment))
      assignment = sharded;
  }

  int64_t shardSize(const Layout &layout) const {
    return product(layout.localShape(mesh, first)).typical();
  }

  /// Returns the axes over which an operand could stay partial.
  Axes passable(const Implementation &chosen, size_t operand) const {
    const Layout &layout = operands[operand].layout;
    bool takesAny =
        rule.linearity == Linearity::Moves && chosen.results[0].partial.empty();
    if (!takesAny && layout.reduction != rule.reduction)
      return {};
    // A value that is summed over time is reduced over the other axes once,
    // after the last micro-batch.
    bool accumulates = overlaps(layout.partial, mesh.timeAxes());
    bool grows =
        rule.linearity != Linearity::Together &&
        shardSize(chosen.results[0]) > shardSize(chosen.operands[operand]);
    if (!accumulates && (grows || !operands[operand].mayStayPartial))
      return {};
    Axes used = axesOf(chosen.assignment), axes = layout.partial;
    std::ranges::copy(chosen.results[0].partial, std::back_inserter(used));
    std::erase_if(axes, [&](const Axis &axis) { return overlaps(used, axis); });
    return axes;
  }

  void keep(Implementation &chosen, size_t operand, const Axes &axes,
            Reduction reduction) const {
    if (axes.empty())
      return;
    chosen.operands[operand] =
        chosen.operands[operand].withPartial(axes, reduction);
    for (Layout &result : chosen.results) {
      Axes partial = subtract(result.partial, axes);
      partial.insert(partial.end(), axes.begin(), axes.end());
      result = result.withPartial(partial, reduction);
    }
  }

  void keepPartials(Implementation &chosen) const {
    if (operands.empty() || chosen.results.empty())
      return;
    switch (rule.linearity) {
    case Linearity::None:
      break;
    case Linearity::FirstOnly:
    case Linearity::Moves:
      keep(chosen, 0, passable(chosen, 0), operands[0].layout.reduction);
      break;
    case Linearity::Separately:
      for (size_t i = 0; i < operands.size(); ++i)
        keep(chosen, i, passable(chosen, i), rule.reduction);
      break;
    case Linearity::Together: {
      Axes common = passable(chosen, 0);
      for (size_t i = 1; i < operands.size(); ++i)
        common = intersect(common, passable(chosen, i));
      bool joins =
          feedsSum &&
          std::ranges::none_of(operands, [&](const IncomingOperand &term) {
            return overlaps(term.layout.partial, mesh.timeAxes());
          });
      for (size_t i = 0; joins && common.empty() && i < operands.size(); ++i)
        common = passable(chosen, i);
      for (size_t i = 0; i < operands.size(); ++i)
        keep(chosen, i, common, rule.reduction);
      break;
    }
    }
  }

  const Mesh &mesh;
  const Rule &rule;
  const std::vector<IncomingOperand> &operands;
  bool feedsSum;
  Coordinates first;
};

} // namespace

Implementation
selectImplementation(const Mesh &mesh, const Rule &rule,
                     const std::vector<IncomingOperand> &operands,
                     const std::vector<Layout> &results, bool feedsSum) {
  return Selector(mesh, rule, operands, feedsSum).select(results);
}

std::string_view labelOf(const Rule &rule, int factor) {
  if (rule.routing && factor == rule.routing->experts)
    return "expert";
  if (rule.factors[factor].kind == Rule::Kind::Reduced)
    return "row";
  if (rule.factors[factor].kind == Rule::Kind::Given)
    return "local";
  auto has = [&](const Rule::TensorMap &tensor) {
    return std::ranges::any_of(tensor, [&](const std::vector<int> &dim) {
      return std::ranges::count(dim, factor) != 0;
    });
  };
  return rule.heavy && !has(rule.operands[0]) ? "column" : "batch";
}

} // namespace distopt
