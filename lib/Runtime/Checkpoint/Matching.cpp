#include "Matching.h"

#include "OptimizerRecord.h"
#include "SavedNames.h"
#include "distopt/Program/TensorNames.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>
#include <set>

namespace distopt {
namespace {

constexpr std::string_view kWeightsAlone =
    "\nnote: to start anew from its weights, load them alone";

bool isCounter(std::string_view name) {
  return name == kLossScaleName || name == kSteadyStepsName ||
         name == kSkippedStepsName || name == kStepName;
}

/// Whether such state exists depends on the plan's precision or on the model's
/// mode, and not on the optimizer. Where one side lacks it, nothing is amiss.
bool isIncidental(std::string_view name) {
  return isCounter(name) || name == kSeedName ||
         name == stateName(parameterOfState(name), kMasterKey);
}

/// What the optimizer of one side does, as far as its tensors tell.
struct OptimizerOutline {
  /// The parameters that it trains, without wrappers in their names.
  std::set<std::string> trained;
  /// The keys of their moments, such as `exp_avg`.
  std::set<std::string> keys;

  void note(const std::string &name) {
    if (!isMoment(name))
      return;
    trained.insert(withoutWrappers(parameterOfState(name)));
    keys.insert(name.substr(name.rfind('.') + 1));
  }

  /// Returns whether the other side's tensor is a moment that this side lacks
  /// only because it does not train the parameter.
  bool leavesFrozen(const std::string &name,
                    const OptimizerOutline &other) const {
    return isMoment(name) &&
           !trained.contains(withoutWrappers(parameterOfState(name))) &&
           std::ranges::find_first_of(keys, other.keys) != keys.end();
  }
};

void requireFit(const CheckpointIndex::Tensor &saved,
                const TensorInfo &tensor) {
  if (saved.shape != tensor.layout.shape() ||
      (saved.type != tensor.type &&
       !(isFloat(saved.type) && isFloat(tensor.type))))
    throw Error("its ", inQuotes(tensor.name), " is ", toString(saved.type),
                toString(saved.shape), ", but the program needs ",
                toString(tensor.type), toString(tensor.layout.shape()));
}

} // namespace

bool isSavedAsTensor(const Session &session, const TensorInfo &tensor) {
  return isKept(tensor.role) && !session.isRoundedCopy(tensor) &&
         !tensor.isAccumulator() && tensor.name != kMissedStepsName;
}

Matching Matching::of(const Session &session, const CheckpointIndex &index,
                      bool weightsOnly) {
  OptimizerOutline ours, theirs;
  for (const TensorInfo &tensor : session.manifest().tensors) {
    ours.note(tensor.name);
    if (tensor.role == Role::Parameter && tensor.written)
      ours.trained.insert(withoutWrappers(tensor.name));
  }
  std::set<std::string> unused;
  for (const auto &[name, saved] : index.tensors) {
    theirs.note(name);
    unused.insert(name);
  }

  Matching matching;
  SavedNames names(index);
  for (const TensorInfo &tensor : session.manifest().tensors) {
    if (!isSavedAsTensor(session, tensor) ||
        (weightsOnly && tensor.role == Role::State))
      continue;
    if (std::optional<std::string> name = names.find(tensor.name);
        name && unused.erase(*name) > 0) {
      requireFit(index.tensors.at(*name), tensor);
      matching.loaded.emplace_back(&tensor, *name);
    } else if (isCounter(tensor.name) ||
               theirs.leavesFrozen(tensor.name, ours)) {
      matching.fresh.push_back(&tensor);
    } else if (!isIncidental(tensor.name)) {
      throw Error("it has no tensor ", inQuotes(tensor.name),
                  tensor.role == Role::State ? kWeightsAlone : "");
    }
  }
  bool needsAllState = !weightsOnly && session.manifest().trains();
  for (const std::string &name : unused) {
    bool isState = index.tensors.at(name).role == Role::State;
    if (!isState || (needsAllState && !isIncidental(name) &&
                     !ours.leavesFrozen(name, theirs)))
      throw Error("it has ", inQuotes(name), ", which the program lacks",
                  isState ? kWeightsAlone : "");
  }
  std::ranges::stable_partition(
      matching.loaded, [](const auto &entry) { return !entry.first->copyOf; });
  return matching;
}

} // namespace distopt
