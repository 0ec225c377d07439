#include "OptimizerRecord.h"

#include "SavedNames.h"
#include "distopt/Plan/Plan.h"
#include "distopt/Runtime/TensorNames.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace distopt {
namespace {

using RecalledValues = std::vector<std::pair<const TensorInfo *, HostTensor>>;

/// The weights, in the order of the vector of missed steps.
std::vector<const TensorInfo *> weightsOf(const Manifest &manifest) {
  std::vector<const TensorInfo *> weights;
  for (const TensorInfo &tensor : manifest.tensors)
    if (tensor.role == Role::Parameter || tensor.role == Role::Frozen)
      weights.push_back(&tensor);
  return weights;
}

/// The program's vector of missed steps, or null.
const TensorInfo *missedStepsOf(const Manifest &manifest) {
  const TensorInfo *missed = manifest.findTensor(kMissedStepsName);
  if (missed &&
      missed->layout.shape() != Shape{std::ssize(weightsOf(manifest))})
    throw Error(inQuotes(kMissedStepsName),
                " does not have an entry for each of the program's weights");
  return missed;
}

std::set<std::string_view> weightsWithMoments(const Manifest &manifest) {
  std::set<std::string_view> weights;
  for (const TensorInfo &tensor : manifest.tensors)
    if (isMoment(tensor.name))
      weights.insert(parameterOfState(tensor.name));
  return weights;
}

std::vector<const TensorInfo *> groupSettingsOf(const Manifest &manifest) {
  std::vector<const TensorInfo *> settings;
  for (const TensorInfo &tensor : manifest.tensors)
    if (tensor.role == Role::Setting && tensor.layout.dims.empty() &&
        !tensor.stages.empty() && tensor.name.starts_with("optimizer.groups."))
      settings.push_back(&tensor);
  return settings;
}

double initialValueOf(const TensorInfo &setting) {
  return setting.initializer.value_or(Initializer()).mean;
}

std::vector<std::vector<std::string>> groupsOf(const Manifest &manifest) {
  std::vector<std::vector<std::string>> groups;
  if (manifest.plan == "null")
    return groups;
  Plan plan = Plan::parse(manifest.plan, Bundle::kManifestFile);
  if (plan.training.optimizer)
    for (const OptimizerConfig::Group &group : plan.training.optimizer->groups)
      groups.push_back(group.params.value_or(std::vector<std::string>{"*"}));
  return groups;
}

void recordUpdates(Session &session, CheckpointIndex &index) {
  const Manifest &manifest = session.manifest();
  std::set<std::string_view> counted = weightsWithMoments(manifest);
  if (counted.empty())
    return;
  auto countIn = [&](std::string_view name) {
    const TensorInfo *counter = manifest.findTensor(name);
    return counter ? session.read(*counter)[0] : 0;
  };
  double common = countIn(kStepName);
  common -= countIn(kSkippedStepsName);
  const TensorInfo *vector = missedStepsOf(manifest);
  HostTensor missed = vector ? session.read(*vector) : HostTensor();
  for (int64_t i = 0; const TensorInfo *weight : weightsOf(manifest)) {
    double own = common - (vector ? missed[i] : 0);
    if (counted.contains(weight->name))
      index.tensors.at(weight->name).updates =
          static_cast<int64_t>(std::max(own, 0.0));
    ++i;
  }
}

void recordSettings(Session &session, CheckpointIndex &index) {
  for (const TensorInfo *setting : groupSettingsOf(session.manifest()))
    if (double value = session.read(*setting)[0];
        std::isfinite(value) && std::isfinite(initialValueOf(*setting)))
      index.settings[setting->name] = {value, initialValueOf(*setting)};
  index.groups = groupsOf(session.manifest());
}

HostTensor zerosLike(const TensorInfo &tensor) {
  return {tensor.type, tensor.layout.shape(),
          std::vector<std::byte>(tensor.bytes())};
}

void recallUpdates(const Manifest &manifest, const CheckpointIndex &index,
                   Shards &shards, RecalledValues &values) {
  std::set<std::string_view> counted = weightsWithMoments(manifest);
  const TensorInfo *vector = missedStepsOf(manifest);
  if (counted.empty() && !vector)
    return;
  auto savedCount = [&](std::string_view name) -> double {
    auto found = index.tensors.find(std::string(name));
    if (found == index.tensors.end() || !found->second.shape.empty())
      return 0;
    TensorPieces scalar = shards.piecesOf(found->first, found->second);
    return loadElement(scalar.type, scalar.pieces.at(0).data.data(), 0);
  };
  double steps = savedCount(kStepName), skipped = savedCount(kSkippedStepsName);
  // The count that the program has after the load. Without loss scaling, it
  // knows of no skipped steps.
  double common =
      steps - (manifest.findTensor(kSkippedStepsName) ? skipped : 0);

  std::set<std::string_view> hadMoments;
  for (const auto &[name, saved] : index.tensors)
    if (isMoment(name))
      hadMoments.insert(parameterOfState(name));
  SavedNames names(index);
  HostTensor missed = vector ? zerosLike(*vector) : HostTensor();
  for (int64_t i = 0; const TensorInfo *weight : weightsOf(manifest)) {
    double own = 0;
    if (std::optional<std::string> name = names.find(weight->name);
        name && hadMoments.contains(*name) && counted.contains(weight->name)) {
      std::optional<int64_t> updates = index.tensors.at(*name).updates;
      own = updates ? static_cast<double>(*updates) : steps - skipped;
    }
    if (vector)
      storeElement(missed.type, missed.data.data(), i++, common - own);
    else if (counted.contains(weight->name) && own != steps - skipped)
      throw Error(inQuotes(weight->name), " has had ", own, " of ",
                  steps - skipped,
                  " updates, but this bundle keeps one count for all weights\n"
                  "note: compile it again");
  }
  if (vector)
    values.emplace_back(vector, std::move(missed));
}

void recallSettings(const Manifest &manifest, const CheckpointIndex &index,
                    RecalledValues &values) {
  std::vector<const TensorInfo *> settings = groupSettingsOf(manifest);
  std::vector<std::vector<std::string>> groups = groupsOf(manifest);
  auto isSaved = [&](const TensorInfo *setting) {
    return index.settings.contains(setting->name);
  };
  // Settings go by their group's number, which means nothing in other groups.
  if (settings.size() != index.settings.size() ||
      !std::ranges::all_of(settings, isSaved) ||
      (!groups.empty() && !index.groups.empty() && groups != index.groups))
    return;
  for (const TensorInfo *setting : settings) {
    // Another initial value means that the user has edited the plan.
    auto [value, initial] = index.settings.at(setting->name);
    if (initial != initialValueOf(*setting))
      continue;
    HostTensor &scalar =
        values.emplace_back(setting, zerosLike(*setting)).second;
    storeElement(scalar.type, scalar.data.data(), 0, value);
  }
}

} // namespace

bool isMoment(std::string_view name) {
  std::string_view key = name.substr(name.rfind('.') + 1);
  return name.starts_with(kStatePrefix) && key != kMasterKey &&
         key != kRoundedKey;
}

void recordOptimizer(Session &session, CheckpointIndex &index) {
  recordUpdates(session, index);
  recordSettings(session, index);
}

RecalledValues recallOptimizer(const Session &session,
                               const CheckpointIndex &index, Shards &shards) {
  RecalledValues values;
  recallUpdates(session.manifest(), index, shards, values);
  recallSettings(session.manifest(), index, values);
  return values;
}

} // namespace distopt
