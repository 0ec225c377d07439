// Builds the common sharding rules, and turns an assignment of the factors into
// the tensors' layouts.
//
// A reshape's rule comes from walking both shapes from the major end, and
// taking the greatest common divisor of the two present dims as the next
// factor. So [4, 4, 4] -> [8, 8] becomes [a, b c, d] -> [a b, c d], with a = 4,
// b = 2, c = 2 and d = 4, and a sharding of any factor survives the reshape.
// Dims with no common divisor, as in [2, 3] -> [3, 2], become factors that must
// stay unsharded.

#include "distopt/Sharding/Rule.h"

#include "Mapping.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

namespace distopt {

int Rule::addFactor(Size size, Kind kind, Axes given) {
  factors.push_back({size, kind, 1, std::move(given)});
  return static_cast<int>(factors.size()) - 1;
}

void Rule::reserve(const Axes &axes) {
  if (Axes rest = subtract(axes, axesOf(unsharded())); !rest.empty())
    addFactor(sizeOf(rest), Kind::Given, rest);
}

Rule Rule::elementwise(const Sizes &shape, size_t numOperands,
                       Linearity linearity) {
  Rule rule;
  TensorMap identity;
  for (Size size : shape)
    identity.push_back({rule.addFactor(size, Kind::Parallel)});
  rule.operands.assign(numOperands, identity);
  rule.results = {identity};
  rule.linearity = linearity;
  return rule;
}

Rule Rule::replicated(const std::vector<Sizes> &operands,
                      const std::vector<Sizes> &results) {
  Rule rule;
  auto unshardedMap = [&](const Sizes &shape) {
    TensorMap tensor;
    for (Size size : shape)
      tensor.push_back({rule.addFactor(size, Kind::Unsharded)});
    return tensor;
  };
  std::ranges::transform(operands, std::back_inserter(rule.operands),
                         unshardedMap);
  std::ranges::transform(results, std::back_inserter(rule.results),
                         unshardedMap);
  return rule;
}

namespace {

/// Deals out the dims of one side of a reshape, factor by factor.
struct ShapeCursor {
  explicit ShapeCursor(const Sizes &shape) : left(shape), map(shape.size()) {
    skipFinished();
  }

  bool atEnd() const { return dim == left.size(); }
  Size current() const { return left[dim]; }
  void take(int factor, Size size) {
    map[dim].push_back(factor);
    left[dim] /= size;
    taken *= size;
    skipFinished();
  }
  void skipFinished() {
    while (!atEnd() && current() == 1)
      ++dim;
  }

  Sizes left;
  Rule::TensorMap map;
  size_t dim = 0;
  Size taken = 1;
};

} // namespace

Rule Rule::reshape(const Sizes &from, const Sizes &to) {
  if (product(from) == 0)
    return replicated({from}, {to});
  Rule rule;
  ShapeCursor source(from), target(to);
  while (!source.atEnd() || !target.atEnd()) {
    Size common = source.taken == target.taken
                      ? gcdOf(source.current(), target.current())
                      : Size(1);
    if (common != 1) {
      int factor = rule.addFactor(common, Kind::Parallel);
      source.take(factor, common);
      target.take(factor, common);
      continue;
    }
    // Until the two sides meet again, no sharding of one is a sharding of the
    // other.
    ShapeCursor &behind =
        target.atEnd() || (!source.atEnd() &&
                           source.taken.magnitude() <= target.taken.magnitude())
            ? source
            : target;
    Size size = behind.current();
    behind.take(rule.addFactor(size, Kind::Unsharded), size);
  }
  rule.operands = {source.map};
  rule.results = {target.map};
  rule.linearity = Linearity::Moves;
  return rule;
}

Rule Rule::einsum(const std::vector<Labelled> &operands, const Labelled &result,
                  Linearity linearity) {
  Rule rule;
  std::map<int, int> factorOf;
  auto map = [&](const Labelled &tensor, Kind kindIfNew) {
    TensorMap dims;
    for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
      int label = tensor.labels[dim];
      if (label == kUnsharded || !factorOf.contains(label))
        factorOf[label] =
            rule.addFactor(tensor.shape[dim],
                           label == kUnsharded ? Kind::Unsharded : kindIfNew);
      dims.push_back({factorOf[label]});
    }
    return dims;
  };
  rule.results = {map(result, Kind::Parallel)};
  for (const Labelled &operand : operands)
    rule.operands.push_back(map(operand, Kind::Reduced));
  rule.linearity = linearity;
  return rule;
}

Assignment Rule::unsharded() const {
  Assignment assignment;
  for (const SizedFactor &factor : factors)
    assignment.push_back(factor.axes.empty()
                             ? DimLayout(factor.size)
                             : DimLayout({{factor.size, factor.axes}}));
  return assignment;
}

Assignment Rule::assignmentOf(const std::vector<Layout> &layouts) const {
  Assignment assignment = unsharded();
  for (size_t i = 0; i < layouts.size(); ++i)
    for (Kind kind : {Kind::Parallel, Kind::Mapped, Kind::Window})
      if (kind == Kind::Parallel || !maps.empty())
        tryShard(assignment, results[i], layouts[i], kind);
  return assignment;
}

Axes Rule::axesKeptFrom(int factor, const Assignment &assignment) const {
  auto isRouted = [&](int each) {
    return routing && (each == routing->tokens || each == routing->experts);
  };
  Axes kept;
  for (int other = 0; other < std::ssize(assignment); ++other)
    if (other != factor && (!isRouted(factor) || !isRouted(other)))
      std::ranges::copy(assignment[other].axes(), std::back_inserter(kept));
  return kept;
}

Axes Rule::routedAxes(const Assignment &assignment) const {
  if (!routing)
    return {};
  Axes experts = assignment[routing->experts].axes();
  return subtract(experts,
                  subtract(experts, assignment[routing->tokens].axes()));
}

Sizes Rule::workFactors() const {
  Sizes sizes;
  for (int factor = 0; factor < std::ssize(factors); ++factor)
    if (!routing || factor != routing->experts)
      sizes.push_back(factors[factor].size);
  return sizes;
}

double Rule::work() const {
  double total = 1;
  for (int64_t size : workFactors().typical())
    total *= static_cast<double>(size);
  return total;
}

Layout Rule::layoutOf(const TensorMap &tensor, const Assignment &assignment) {
  Layout layout;
  for (const std::vector<int> &dim : tensor) {
    std::vector<DimLayout> parts;
    parts.reserve(dim.size());
    for (int factor : dim)
      parts.push_back(assignment[factor]);
    layout.dims.push_back(parts.size() == 1 ? parts[0]
                                            : DimLayout::join(parts));
  }
  return layout;
}

Layout Rule::resultLayout(size_t result, const Assignment &assignment) const {
  Axes partial = partialOut;
  auto holds = [](const TensorMap &tensor, int factor) {
    return std::ranges::count(tensor | std::views::join, factor) > 0;
  };
  auto isOnlyInOthers = [&](int factor) {
    return results.size() > 1 && factors[factor].kind != Kind::Unsharded &&
           !holds(results[result], factor) &&
           std::ranges::any_of(results, [&](const TensorMap &other) {
             return holds(other, factor);
           });
  };
  for (int factor = 0; factor < std::ssize(factors); ++factor)
    if (factors[factor].kind == Kind::Reduced || isOnlyInOthers(factor))
      std::ranges::copy(assignment[factor].axes(), std::back_inserter(partial));
  return layoutOf(results[result], assignment)
      .withPartial(subtract(partial, routedAxes(assignment)), reduction);
}

Layout Rule::operandLayout(size_t operand, const Assignment &assignment) const {
  Layout layout = layoutOf(operands[operand], assignment);
  for (size_t dim = 0; !maps.empty() && dim < layout.dims.size(); ++dim)
    layout.dims[dim] = resized(layout.dims[dim], maps[operand][dim].size,
                               factors[dim].granule);
  return partialIn.empty() ? layout : layout.withPartial(partialIn, reduction);
}

std::vector<DimLayout> Rule::splitDim(const std::vector<int> &dimFactors,
                                      const DimLayout &layout) const {
  if (dimFactors.size() == 1 && factors[dimFactors[0]].isMapped())
    return {resized(layout, factors[dimFactors[0]].size,
                    factors[dimFactors[0]].granule)};
  Sizes sizes;
  for (int factor : dimFactors)
    sizes.push_back(factors[factor].size);
  return layout.split(sizes);
}

void Rule::tryShard(Assignment &assignment, int factor,
                    const DimLayout &candidate) const {
  Kind kind = factors[factor].kind;
  if (kind == Kind::Unsharded || kind == Kind::Given || candidate.isUnsharded())
    return;
  Axes taken = axesKeptFrom(factor, assignment);
  auto merged = assignment[factor].merge(candidate.without(taken));
  if (!merged || overlaps(taken, merged->axes()) ||
      (kind == Kind::Window && merged->factors().size() != 1))
    return;
  std::swap(assignment[factor], *merged);
  // Parts of an axis that neither nest nor lie apart make no groups of ranks.
  if (routing && overlaps(subtract(assignment[routing->experts].axes(),
                                   routedAxes(assignment)),
                          assignment[routing->tokens].axes()))
    assignment[factor] = *merged;
}

void Rule::tryShard(Assignment &assignment, const TensorMap &tensor,
                    const Layout &layout, Kind kind) const {
  for (size_t dim = 0; dim < tensor.size(); ++dim) {
    if (layout.dims[dim].isUnsharded())
      continue;
    std::vector<DimLayout> parts = splitDim(tensor[dim], layout.dims[dim]);
    for (size_t i = 0; i < parts.size(); ++i)
      if (factors[tensor[dim][i]].kind == kind)
        tryShard(assignment, tensor[dim][i], parts[i]);
  }
}

Axes axesOf(const Assignment &assignment) {
  Axes axes;
  for (const DimLayout &factor : assignment)
    std::ranges::copy(factor.axes(), std::back_inserter(axes));
  return axes;
}

} // namespace distopt
