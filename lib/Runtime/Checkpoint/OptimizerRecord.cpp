#include "OptimizerRecord.h"

#include "SavedNames.h"
#include "distopt/Plan/OptimizerGroups.h"
#include "distopt/Plan/Pattern.h"
#include "distopt/Plan/Plan.h"
#include "distopt/Program/TensorNames.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace distopt {
namespace {

using RecalledValues = std::vector<std::pair<const TensorInfo *, HostTensor>>;

/// Returns the program's vector of missed steps, or null.
const TensorInfo *missedStepsOf(const Manifest &manifest) {
  const TensorInfo *missed = manifest.findTensor(kMissedStepsName);
  if (missed &&
      missed->layout.shape() != Shape{std::ssize(weightsOf(manifest))})
    throw Error(inQuotes(kMissedStepsName),
                " does not have an entry for each of the program's weights");
  return missed;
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

/// Returns the group's number for each parameter that the program updates.
std::map<std::string, int64_t> groupsOfWeights(const Manifest &manifest) {
  if (manifest.plan == "null")
    return {};
  Plan plan = Plan::parse(manifest.plan, Bundle::kManifestFile);
  if (!plan.training.optimizer)
    return {};
  std::vector<const TensorInfo *> parameters;
  std::vector<std::vector<std::string>> names;
  for (const TensorInfo &tensor : manifest.tensors) {
    if (tensor.role != Role::Parameter)
      continue;
    parameters.push_back(&tensor);
    names.emplace_back(1, tensor.name);
    std::ranges::copy(tensor.aliases, std::back_inserter(names.back()));
  }
  // The compiler has refused any mistake in the patterns.
  OptimizerGroups assigned(*plan.training.optimizer, names);
  std::map<std::string, int64_t> groups;
  for (size_t i = 0; i < parameters.size(); ++i)
    if (parameters[i]->written && assigned.numbers[i])
      groups[parameters[i]->name] = static_cast<int64_t>(*assigned.numbers[i]);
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
  for (const auto &[weight, group] : groupsOfWeights(session.manifest()))
    if (auto saved = index.tensors.find(weight); saved != index.tensors.end())
      saved->second.group = group;
}

HostTensor zerosLike(const TensorInfo &tensor) {
  return {tensor.type, tensor.layout.shape(),
          std::vector<std::byte>(tensor.bytes())};
}

double savedCount(std::string_view name, const CheckpointIndex &index,
                  ShardFiles &shards) {
  auto found = index.tensors.find(std::string(name));
  if (found == index.tensors.end() || !found->second.shape.empty())
    return 0;
  HostShards scalar = shards.valuesOf(found->first, found->second);
  return loadElement(scalar.type, scalar.shards.at(0).data.data(), 0);
}

void recallUpdates(const Manifest &manifest, const CheckpointIndex &index,
                   ShardFiles &shards, RecalledValues &values) {
  std::set<std::string_view> counted = weightsWithMoments(manifest);
  const TensorInfo *vector = missedStepsOf(manifest);
  if (counted.empty() && !vector)
    return;
  double steps = savedCount(kStepName, index, shards),
         skipped = savedCount(kSkippedStepsName, index, shards);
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
        name && hadMoments.contains(*name) && counted.contains(weight->name))
      own = static_cast<double>(
          savedUpdatesOf(index.tensors.at(*name), index, shards));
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

/// Returns the value that a setting had in the saved groups `sources`, unless
/// the user has edited it in the plan since, which shows in its initial value.
std::optional<double> savedValueOf(const TensorInfo &setting,
                                   const std::set<int64_t> &sources,
                                   const CheckpointIndex &index) {
  std::string key = setting.name.substr(setting.name.rfind('.') + 1);
  std::set<double> values;
  for (int64_t source : sources)
    if (auto saved = index.settings.find(settingName(source, key));
        saved != index.settings.end() &&
        saved->second.initial == initialValueOf(setting))
      values.insert(saved->second.value);
  if (values.size() > 1)
    throw Error(
        "the checkpoint has both ", *values.begin(), " and ", *values.rbegin(),
        " for the parameters of ", inQuotes(setting.name),
        "\nnote: keep their groups apart, or give the plan a new ", key);
  return values.empty() ? std::nullopt : std::optional(*values.begin());
}

/// A group gets the settings that its parameters were trained with.
void recallSettings(const Manifest &manifest, const CheckpointIndex &index,
                    RecalledValues &values) {
  SavedNames names(index);
  // The saved groups, by the start of the names of a group's settings.
  std::map<std::string, std::set<int64_t>> sources;
  for (const auto &[weight, group] : groupsOfWeights(manifest))
    if (std::optional<std::string> name = names.find(weight))
      if (std::optional<int64_t> source = index.tensors.at(*name).group)
        sources[settingName(group, "")].insert(*source);
  for (const TensorInfo *setting : groupSettingsOf(manifest)) {
    std::optional<double> value = savedValueOf(
        *setting, sources[concat(parentOf(setting->name), ".")], index);
    if (!value)
      continue;
    HostTensor &scalar =
        values.emplace_back(setting, zerosLike(*setting)).second;
    storeElement(scalar.type, scalar.data.data(), 0, *value);
  }
}

} // namespace

bool isMoment(std::string_view name) {
  std::string_view key = name.substr(name.rfind('.') + 1);
  return name.starts_with(kStatePrefix) && key != kMasterKey &&
         key != kRoundedKey;
}

std::vector<const TensorInfo *> weightsOf(const Manifest &manifest) {
  std::vector<const TensorInfo *> weights;
  for (const TensorInfo &tensor : manifest.tensors)
    if (tensor.role == Role::Parameter || tensor.role == Role::Frozen)
      weights.push_back(&tensor);
  return weights;
}

std::set<std::string_view> weightsWithMoments(const Manifest &manifest) {
  std::set<std::string_view> weights;
  for (const TensorInfo &tensor : manifest.tensors)
    if (isMoment(tensor.name))
      weights.insert(parameterOfState(tensor.name));
  return weights;
}

int64_t savedUpdatesOf(const CheckpointIndex::Tensor &weight,
                       const CheckpointIndex &index, ShardFiles &shards) {
  if (weight.updates)
    return *weight.updates;
  double applied = savedCount(kStepName, index, shards) -
                   savedCount(kSkippedStepsName, index, shards);
  return applied > 0 ? static_cast<int64_t>(std::min(applied, 0x1p53)) : 0;
}

void recordOptimizer(Session &session, CheckpointIndex &index) {
  recordUpdates(session, index);
  recordSettings(session, index);
}

RecalledValues recallOptimizer(const Session &session,
                               const CheckpointIndex &index,
                               ShardFiles &shards) {
  RecalledValues values;
  recallUpdates(session.manifest(), index, shards, values);
  recallSettings(session.manifest(), index, values);
  return values;
}

} // namespace distopt
