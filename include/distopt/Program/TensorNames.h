#ifndef DISTOPT_PROGRAM_TENSORNAMES_H
#define DISTOPT_PROGRAM_TENSORNAMES_H

#include "distopt/Support/Error.h"

/// The names of the tensors that the compiler adds to a program.
namespace distopt {

/// The number of steps done so far.
constexpr std::string_view kStepName = "optimizer.step";
/// For each parameter, frozen or not, in the manifest's order: how many of the
/// optimizer's updates left it out. Only an optimizer with moments has it.
constexpr std::string_view kMissedStepsName = "optimizer.missed_steps";
/// Of a program that draws random numbers. It starts as the plan's.
constexpr std::string_view kSeedName = "random.seed";
/// Of the gradients before clipping, if the step needs it.
constexpr std::string_view kGradientNormName = "optimizer.gradient_norm";
/// With loss scaling: the scale, the steps since it changed, and the number of
/// steps that overflowed.
constexpr std::string_view kLossScaleName = "optimizer.loss_scale",
                           kSteadyStepsName = "optimizer.steady_steps",
                           kSkippedStepsName = "optimizer.skipped_steps";
/// Of a program with checks and updates: a setting with which the session lets
/// a step go ahead although a check fails.
constexpr std::string_view kWaiverName = "checks.waived";
constexpr std::string_view kGradientPrefix = "gradient.";
constexpr std::string_view kStatePrefix = "optimizer.state.";

/// The keys of a parameter's copies in a wider and in a narrower type.
constexpr std::string_view kMasterKey = "master_weight",
                           kRoundedKey = "rounded";

/// The key of Adam's running mean of the gradient.
constexpr std::string_view kFirstMomentKey = "exp_avg";

inline std::string gradientName(std::string_view parameter) {
  return concat(kGradientPrefix, parameter);
}

/// Names the sum of a parameter's gradients since its last update.
inline std::string accumulatorName(std::string_view parameter) {
  return concat("accumulator.", parameter);
}

/// `key` is PyTorch's, such as `exp_avg`.
inline std::string stateName(std::string_view parameter, std::string_view key) {
  return concat(kStatePrefix, parameter, ".", key);
}

/// The inverse of `stateName`, or "" for other names.
inline std::string_view parameterOfState(std::string_view name) {
  if (!name.starts_with(kStatePrefix))
    return "";
  name.remove_prefix(kStatePrefix.size());
  return name.substr(0, name.rfind('.'));
}

inline std::string settingName(size_t group, std::string_view key) {
  return concat("optimizer.groups.", group, ".", key);
}

/// Begins the name of a result that holds the value of one op, for comparison.
constexpr std::string_view kProbePrefix = "op ";

} // namespace distopt

#endif // DISTOPT_PROGRAM_TENSORNAMES_H
