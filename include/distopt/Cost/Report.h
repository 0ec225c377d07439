#ifndef DISTOPT_COST_REPORT_H
#define DISTOPT_COST_REPORT_H

#include "distopt/Runtime/Manifest.h"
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

  /// These two exist after a run.
  std::optional<int64_t> measuredCommBytes;
  std::vector<double> stepSeconds;

  /// Counts what the programs do, without running them. Where control flow
  /// depends on data, `runs` says for each rank how it went. Without that, a
  /// loop counts once, and a branch as its first body.
  static Report of(const Manifest &manifest,
                   const std::vector<BodyRuns> &runs = {});

  std::string toJson() const;
  void save(const Path &path) const;
  /// Fails now if `save` would refuse the path.
  static void requireWritable(const Path &path);
};

} // namespace distopt

#endif // DISTOPT_COST_REPORT_H
