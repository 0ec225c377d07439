#ifndef DISTOPT_REPORT_REPORT_H
#define DISTOPT_REPORT_REPORT_H

#include "distopt/Cost/Forecast.h"
#include "distopt/Cost/StepTotals.h"
#include "distopt/Support/Files.h"

#include <map>

namespace distopt {

/// The figures of one step. `docs/tools.md` defines them.
struct Report : StepTotals {
  int64_t ranks = 1;
  /// JSON text.
  std::string plan;
  Schedule schedule;
  Cluster cluster;
  Forecast forecast;
  /// JSON text: the other plans that a search has tried, or `null`.
  std::string runnersUp = "null";
  /// For the page.
  Mesh mesh;
  std::vector<TensorInfo> tensors;

  /// These two exist after a run.
  std::optional<int64_t> measuredCommBytes;
  std::vector<double> stepSeconds;

  /// See `StepTotals` for `runs`. The forecast is for `cluster`, or else the
  /// plan's, or else the target's preset.
  static Report of(const Manifest &manifest,
                   const std::vector<BodyRuns> &runs = {},
                   const std::optional<Cluster> &cluster = {});

  bool fits() const { return peakBytes <= cluster.usableBytes(); }

  std::string toJson() const;
  /// For a terminal: the main figures, and the collectives by module.
  std::string toTable() const;
  /// HTML that needs no other file.
  std::string toPage() const;
  /// As a page if the name ends in `.html`, and otherwise as JSON.
  void save(const Path &path) const;
  /// Writes `plan` as a plan file.
  void savePlan(const Path &path) const;
};

} // namespace distopt

#endif // DISTOPT_REPORT_REPORT_H
