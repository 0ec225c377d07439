#ifndef DISTOPT_TEST_COMPILER_RULES_LAYOUTS_H
#define DISTOPT_TEST_COMPILER_RULES_LAYOUTS_H

#include "distopt/Sharding/Layout.h"

namespace distopt::test {

/// Every layout in which each axis of the mesh is unused, shards a dim, or is
/// partial under one of `reductions`. Axes on one dim come in every order, and
/// shard the dim itself or each half of it.
std::vector<Layout> everyLayout(const Mesh &mesh, const Shape &shape,
                                const std::vector<Reduction> &reductions);

/// A case has one layout for each tensor of an op.
using Case = std::vector<Layout>;

/// Every case, if there are no more than `limit`. Otherwise a fixed sample in
/// which each tensor still has each of its layouts.
std::vector<Case> combine(const std::vector<std::vector<Layout>> &choices,
                          int64_t limit);

} // namespace distopt::test

#endif // DISTOPT_TEST_COMPILER_RULES_LAYOUTS_H
