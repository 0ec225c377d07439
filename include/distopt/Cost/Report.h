#ifndef DISTOPT_COST_REPORT_H
#define DISTOPT_COST_REPORT_H

#include "distopt/Cost/Forecast.h"
#include "distopt/Support/Files.h"

#include <map>

namespace distopt {

/// The figures of one step. `docs/tools.md` defines them.
struct Report {
  int64_t ranks = 1;
  /// JSON text.
  std::string plan;
  Schedule schedule;
  int64_t commBytes = 0;

  /// These are each the largest over the ranks.
  std::map<std::string, int64_t> collectives;
  int64_t matmulFlops = 0;
  int64_t stateBytes = 0;
  int64_t offloadedBytes = 0;
  int64_t tempBytes = 0;
  int64_t peakBytes = 0;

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

  /// Counts what the programs do, without running them. Where control flow
  /// depends on data, `runs` says for each rank how it went. Without that, a
  /// loop counts once, and a branch as its first body. The forecast is for
  /// `cluster`, or else the plan's, or else the target's preset.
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

#endif // DISTOPT_COST_REPORT_H
