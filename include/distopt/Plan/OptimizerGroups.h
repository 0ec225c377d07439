#ifndef DISTOPT_PLAN_OPTIMIZERGROUPS_H
#define DISTOPT_PLAN_OPTIMIZERGROUPS_H

#include "distopt/Plan/OptimizerConfig.h"

namespace distopt {

/// Which of the optimizer's groups trains each parameter.
///
/// A parameter goes by its own names, and by those of the modules around it. So
/// the pattern `layers.*.mlp` takes `layers.3.mlp.up.weight`. A group without
/// patterns takes all parameters that no other group has.
struct OptimizerGroups {
  /// `names` has each parameter's name, and then its aliases.
  OptimizerGroups(const OptimizerConfig &config,
                  const std::vector<std::vector<std::string>> &names);

  /// The number of each parameter's group. One that has none is not updated.
  std::vector<std::optional<size_t>> numbers;
  /// The first mistake in the patterns, which is empty if there is none.
  std::string mistake;
};

} // namespace distopt

#endif // DISTOPT_PLAN_OPTIMIZERGROUPS_H
