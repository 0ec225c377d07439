#ifndef DISTOPT_SEARCH_SEARCH_H
#define DISTOPT_SEARCH_SEARCH_H

#include "distopt/Plan/Plan.h"
#include "distopt/Program/Manifest.h"
#include "distopt/Search/ModelProfile.h"

#include <functional>

namespace distopt {

/// Returns the settings of a plan with `auto`, read as if each open axis had
/// two ranks. A `ModelProfile` is made under this plan.
Plan settingsOf(const Plan &open);

/// Finds what a plan with `auto` leaves open, which is also known as
/// auto-parallelism. `PlanSearch.cpp` says how. The wall clock has no part in
/// the search, so all processes of a job find the same plan.
struct SearchProblem {
  Cluster cluster;
  ModelProfile model;
  /// Throws an `Error` for a plan that does not suit the model.
  std::function<Manifest(const Plan &)> compile;
  /// Gets a line for each plan that is tried. It may throw, to stop the search.
  std::function<void(const std::string &)> progress;

  /// Returns the programs of the fastest plan that fits, with the runners-up.
  /// If no plan fits, an `Error` says by how much, and what would fit.
  Manifest run(const Plan &open) const;
};

} // namespace distopt

#endif // DISTOPT_SEARCH_SEARCH_H
