#ifndef DISTOPT_LIB_REPORT_SUMMARY_H
#define DISTOPT_LIB_REPORT_SUMMARY_H

#include "distopt/Report/Report.h"

/// What the table and the page both say.
namespace distopt {

/// Explanations that differ only in the numbers of their layers, and in their
/// stages, added up.
struct ExplanationGroup : Forecast::Explanation {
  int64_t modules = 0;

  /// The modules' pattern, with their count if there are several.
  std::string describeModules() const;
};

/// In the order of their first members.
std::vector<ExplanationGroup> groupByModule(const Forecast &forecast);

/// Such as `dp 2 x mp 4`.
std::string describeMesh(const Mesh &mesh);

/// The share of the cluster's rate that the busiest rank's matmuls reach over a
/// whole step.
double utilisationOf(const Report &report);

struct RunnerUp {
  std::string summary;
  double seconds = 0, peakBytes = 0;
  bool fits = false;
};

std::vector<RunnerUp> runnersUpOf(const Report &report);

} // namespace distopt

#endif // DISTOPT_LIB_REPORT_SUMMARY_H
