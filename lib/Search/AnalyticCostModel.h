#ifndef DISTOPT_LIB_SEARCH_ANALYTICCOSTMODEL_H
#define DISTOPT_LIB_SEARCH_ANALYTICCOSTMODEL_H

#include "Choices.h"

namespace distopt::planning {

/// A step's time and the fullest rank's memory.
struct Sketch {
  double seconds = 0, stateBytes = 0, tempBytes = 0;
};

/// Prices choices by formulas, in microseconds of its own time. The figures
/// only steer a search, and never reach a report.
class AnalyticCostModel {
public:
  AnalyticCostModel(const Choices &choices, const ModelProfile &model,
                    const Cluster &cluster)
      : choices(choices), model(model), costs(cluster) {}

  /// With no layer recomputed, and with all.
  std::array<Sketch, 2> sketch(const Choice &choice);
  /// They make the chunks' times as even as they can be.
  const Cuts &cutsFor(const Choice &choice);

private:
  struct PartCost;

  Spread spreadOf(const Choice &choice,
                  std::initializer_list<std::string_view> axes) const;
  PartCost costOf(const ModelProfile::Work &work, const Choice &choice) const;
  void addActivations(PartCost &cost, const ModelProfile::Work &work,
                      const Choice &choice) const;
  void addWeights(PartCost &cost, const ModelProfile::Work &work,
                  const Choice &choice) const;
  Sketch ofStages(const std::vector<PartCost> &stages,
                  const Choice &choice) const;
  double together(double compute, double communication) const;

  const Choices &choices;
  const ModelProfile &model;
  CostModel costs;
  std::map<std::pair<int64_t, int64_t>, Cuts> cuts;
};

/// Divides `costs` into `count` runs, none empty, with the least sum of
/// squares.
Cuts balance(const std::vector<double> &costs, size_t count);

} // namespace distopt::planning

#endif // DISTOPT_LIB_SEARCH_ANALYTICCOSTMODEL_H
