#include "Layouts.h"

#include <algorithm>
#include <random>
#include <set>

namespace distopt::test {

static std::vector<DimLayout> everyDimLayout(int64_t size, Axes axes) {
  std::vector<DimLayout> dimLayouts;
  do {
    dimLayouts.emplace_back(Factors{{size, axes}});
    if (size > 2 && size % 2 == 0)
      dimLayouts.emplace_back(Factors{{2, {}}, {size / 2, axes}});
  } while (std::ranges::next_permutation(axes).found);
  return dimLayouts;
}

std::vector<Layout> everyLayout(const Mesh &mesh, const Shape &shape,
                                const std::vector<Reduction> &reductions) {
  // An axis has a dim's number, or one of the two roles after those.
  const size_t partial = shape.size(), numRoles = shape.size() + 2;
  std::set<Layout> layouts;
  forEachIndex(Shape(mesh.axes.size(), numRoles), [&](const Shape &roles) {
    std::vector<Axes> axesByRole(numRoles);
    for (int axis = 0; axis < std::ssize(roles); ++axis)
      axesByRole[roles[axis]].push_back(mesh.axis(axis));
    std::vector<std::vector<DimLayout>> dimLayouts;
    Shape counts;
    for (size_t dim = 0; dim < shape.size(); ++dim)
      counts.push_back(std::ssize(dimLayouts.emplace_back(
          everyDimLayout(shape[dim], axesByRole[dim]))));
    forEachIndex(counts, [&](const Shape &choice) {
      Layout layout;
      for (size_t dim = 0; dim < shape.size(); ++dim)
        layout.dims.push_back(dimLayouts[dim][choice[dim]]);
      if (axesByRole[partial].empty())
        layouts.insert(layout);
      for (Reduction reduction : reductions)
        layouts.insert(layout.withPartial(axesByRole[partial], reduction));
    });
  });
  return {layouts.begin(), layouts.end()};
}

std::vector<Case> combine(const std::vector<std::vector<Layout>> &choices,
                          int64_t limit) {
  Shape counts;
  for (const std::vector<Layout> &layouts : choices)
    counts.push_back(std::ssize(layouts));
  std::vector<Case> cases;
  if (product(counts) <= limit) {
    forEachIndex(counts, [&](const Shape &choice) {
      Case &next = cases.emplace_back();
      for (size_t tensor = 0; tensor < choices.size(); ++tensor)
        next.push_back(choices[tensor][choice[tensor]]);
    });
    return cases;
  }

  std::mt19937 random; // NOLINT(bugprone-random-generator-seed)
  cases.resize(std::max(limit, std::ranges::max(counts)));
  for (const std::vector<Layout> &layouts : choices) {
    for (size_t number = 0; number < cases.size(); ++number)
      cases[number].push_back(layouts[number % layouts.size()]);
    std::ranges::shuffle(cases, random);
  }
  return cases;
}

} // namespace distopt::test
