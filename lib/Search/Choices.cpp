#include "Choices.h"

#include "distopt/Plan/Pattern.h"
#include "distopt/Support/Error.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace distopt::planning {
namespace {

bool has(const Json &plan, const std::string &pointer) {
  Json::json_pointer key(pointer);
  return plan.contains(key) && !plan[key].is_null();
}

void setIfOpen(Json &plan, const std::string &pointer, Json value) {
  if (!has(plan, pointer))
    plan[Json::json_pointer(pointer)] = std::move(value);
}

std::vector<int64_t> divisorsOf(int64_t number) {
  std::set<int64_t> divisors;
  for (int64_t divisor = 1; divisor * divisor <= number; ++divisor)
    if (number % divisor == 0)
      divisors.insert({divisor, number / divisor});
  return {divisors.begin(), divisors.end()};
}

/// Each choice once for each of the values that `valuesFor` gives it.
template <typename Field>
void vary(std::vector<Choice> &choices, Field Choice::*field, auto valuesFor) {
  for (Choice choice : std::exchange(choices, {}))
    for (auto value : valuesFor(choice)) {
      choice.*field = value;
      choices.push_back(choice);
    }
}

} // namespace

int64_t Choice::degree(std::string_view axis) const {
  return this->*std::ranges::find_if(kAxes, [&](const auto &each) {
                  return each.first == axis;
                })->second;
}

std::string Choice::describe() const {
  std::string text;
  for (const auto &[name, size] : kAxes)
    if (this->*size > 1)
      text += concat(text.empty() ? "" : " x ", name, " ", this->*size);
  return concat(text.empty() ? "one rank" : text,
                zeroLevel > 0 ? concat(", ZeRO ", zeroLevel) : "",
                sequenceParallel ? ", sequence parallel" : "",
                microBatches > 1 ? concat(", ", microBatches, " micro-batches")
                                 : "",
                pp > 1 ? concat(", ", toString(schedule)) : "",
                chunks > pp ? concat(" in ", chunks, " chunks") : "");
}

Choices::Choices(const Plan &open, const ModelProfile &model,
                 const Cluster &cluster)
    : settings(settingsOf(open)), open(open), model(model), cluster(cluster),
      fixed(Json::parse(open.open->fixed)) {
  for (size_t i = 0; i < open.axes.size(); ++i)
    order.push_back(isFixed("/order") ? open.axes[i].name
                                      : Choice::kAxes[i].first);
}

bool Choices::isFixed(const std::string &pointer) const {
  return has(fixed, pointer);
}

/// The faster axes have their degrees already.
Choices::Values Choices::degreesOf(const std::string &axis,
                                   const Choice &choice) const {
  int64_t left = open.open->devices /
                 (choice.replicas() * choice.pp * choice.sep * choice.mp);
  bool isGiven = isFixed("/mesh/" + axis) || settings.degree(axis) == 1 ||
                 (axis == "pp" && !settings.schedule.lists.empty());
  auto suits = [&](int64_t degree) {
    if (axis == "pp")
      return degree == left &&
             (degree == 1 ||
              degree <= fixedChunks().value_or(std::ssize(model.parts)));
    if (degree == 1 || axis == "dp")
      return true;
    if (axis == "mp")
      return degree <= model.features && model.heads % degree == 0;
    if (axis == "sep")
      return model.heads > 0 && model.positions % (degree * choice.mp) == 0;
    if (axis == "ep")
      return model.experts > 0 && model.experts % degree == 0;
    // Beside `dp`, `sharding` serves to keep ZeRO's traffic within a node.
    return (degree < left && degree * choice.ep * choice.sep * choice.mp ==
                                 cluster.devicesPerNode) ||
           isFixed("/mesh/dp");
  };
  Values degrees = divisorsOf(left);
  std::erase_if(degrees, [&](int64_t degree) {
    return isGiven ? degree != settings.degree(axis) ||
                         (axis == "pp" && degree != left)
                   : !suits(degree);
  });
  return degrees;
}

Choices::Values Choices::zeroLevels(const Choice &choice) const {
  if (choice.dp * choice.sharding == 1)
    return {0};
  if (isFixed("/dp_config/sharding_level"))
    return {settings.zero.level};
  if (!settings.training.optimizer)
    return {0, 3};
  return choice.sharding > 1 ? Values{1, 2, 3} : Values{0, 1, 2, 3};
}

Choices::Values Choices::microBatchCounts(const Choice &choice) const {
  constexpr int64_t kMost = 1024;
  int64_t rows = std::max<int64_t>(ceilDiv(model.rows, choice.replicas()), 1);
  if (settings.microBatchSize)
    return {ceilDiv(rows, *settings.microBatchSize)};
  if (isFixed("/micro_batches") || !settings.schedule.lists.empty())
    return settings.microBatches <= rows ? Values{settings.microBatches}
                                         : Values();
  std::set<int64_t> counts;
  for (int64_t size = 1; size < 2 * rows; size *= 2)
    counts.insert(std::min(ceilDiv(rows, size), kMost));
  return {counts.begin(), counts.end()};
}

std::optional<int64_t> Choices::fixedChunks() const {
  return model.chunks > 1 ? std::optional(model.chunks) : std::nullopt;
}

std::vector<Choice> Choices::withSchedules(Choice choice) const {
  using enum ScheduleKind;
  if (choice.pp == 1)
    return {choice};
  int64_t perStage = settings.chunks / settings.degree("pp");
  std::vector<std::pair<ScheduleKind, int64_t>> schedules{{OneFOneB, 1}};
  if (isFixed("/pp_config/schedule"))
    schedules = {{settings.schedule.kind, perStage}};
  else if (isFixed("/pp_config/chunks_per_stage") && perStage > 1)
    schedules = {{Interleaved, perStage}};
  else if (settings.training.optimizer && choice.microBatches >= choice.pp)
    schedules = {
        {OneFOneB, 1}, {ZbH1, 1}, {Interleaved, 2}, {ZbV, 2}, {Interleaved, 4}};

  // A prefix is split between its layers, with no part for what follows them.
  int64_t most = std::ssize(model.parts) - (settings.layerPrefix ? 1 : 0);
  std::vector<Choice> choices;
  for (auto [kind, count] : schedules) {
    choice.schedule = kind;
    choice.chunks =
        settings.schedule.lists.empty() ? count * choice.pp : settings.chunks;
    if ((count == perStage || !isFixed("/pp_config/chunks_per_stage")) &&
        choice.chunks == fixedChunks().value_or(std::min(choice.chunks, most)))
      choices.push_back(choice);
  }
  return choices;
}

/// On an axis of degree 1, these settings would change nothing.
bool Choices::usesAllThatIsFixed(const Choice &choice) const {
  return choice.zeroLevel >= settings.zero.level &&
         (!settings.zero.offload || choice.dp * choice.sharding > 1) &&
         choice.sequenceParallel >= settings.sequenceParallel &&
         (!isFixed("/pp_config/schedule") || choice.pp > 1);
}

std::vector<Choice> Choices::all() const {
  std::vector<Choice> choices(1);
  for (size_t i = Choice::kAxes.size(); i-- > 0;)
    vary(choices, Choice::kAxes[i].second, [&](const Choice &choice) {
      return degreesOf(Choice::kAxes[i].first, choice);
    });
  vary(choices, &Choice::zeroLevel,
       [&](const Choice &choice) { return zeroLevels(choice); });
  vary(choices, &Choice::sequenceParallel, [&](const Choice &choice) -> Values {
    if (choice.mp > 1 && isFixed("/mp_config/sequence_parallel"))
      return {settings.sequenceParallel};
    bool hasSequence = model.positions >= choice.mp || settings.sequenceDim;
    return choice.mp > 1 && hasSequence ? Values{0, 1} : Values{0};
  });
  vary(choices, &Choice::microBatches,
       [&](const Choice &choice) { return microBatchCounts(choice); });
  for (const Choice &choice : std::exchange(choices, {}))
    std::ranges::copy(withSchedules(choice), std::back_inserter(choices));

  auto ignoresSome = [&](const Choice &choice) {
    return !usesAllThatIsFixed(choice);
  };
  if (!std::ranges::all_of(choices, ignoresSome))
    std::erase_if(choices, ignoresSome);
  return choices;
}

std::optional<double> Choices::fixedRecomputation() const {
  if (!isFixed("/recompute") && settings.training.optimizer &&
      model.parts.size() > 1)
    return std::nullopt;
  double named =
      std::ranges::count_if(model.parts, [&](const ModelProfile::Part &part) {
        return std::ranges::any_of(settings.recomputed,
                                   [&](const std::string &pattern) {
                                     return matches(pattern, part.module);
                                   });
      });
  return named / std::max<double>(model.parts.size() - 1, 1);
}

/// The patterns of the first share of each chunk's layers.
static std::vector<std::string> firstLayers(const ModelProfile &model,
                                            const Cuts &cuts, double share) {
  std::vector<std::string> patterns;
  for (size_t begin = 0; size_t end : cuts) {
    size_t layers = std::min(end, model.parts.size() - 1) - begin;
    for (size_t part = begin; part < begin + std::ceil(share * layers); ++part)
      if (const std::string &module = model.parts[part].module;
          share < 1 || patterns.empty() || !matches(patterns.back(), module))
        patterns.push_back(share < 1 ? module : generalize(module));
    begin = end;
  }
  return patterns;
}

Plan Choices::planFor(const Choice &choice, const Cuts &cuts,
                      double recomputed) const {
  Json json = fixed;
  for (const std::string &axis : order)
    json["mesh"][axis] = choice.degree(axis);
  json["order"] = order;
  setIfOpen(json, "/dp_config/sharding_level", choice.zeroLevel);
  setIfOpen(json, "/mp_config/sequence_parallel", choice.sequenceParallel);
  if (!settings.microBatchSize)
    setIfOpen(json, "/micro_batches", choice.microBatches);
  if (!fixedRecomputation())
    json["recompute"] = firstLayers(model, cuts, recomputed);
  if (choice.pp > 1 && settings.schedule.lists.empty()) {
    setIfOpen(json, "/pp_config/schedule", toString(choice.schedule));
    setIfOpen(json, "/pp_config/chunks_per_stage", choice.chunks / choice.pp);
  }
  if (choice.pp > 1 && !fixedChunks() && !settings.layerPrefix)
    for (size_t end : std::span(cuts).first(cuts.size() - 1))
      json["pp_config"]["split_spec"][model.parts[end - 1].module] = "end";
  setIfOpen(json, "/pp_config/enable_partial_send_recv",
            !choice.sequenceParallel);
  Plan plan = Plan::parse(toText(json), open.source);
  plan.cluster = open.cluster;
  return plan;
}

} // namespace distopt::planning

distopt::Plan distopt::settingsOf(const Plan &open) {
  using namespace planning;
  Json plan = Json::parse(open.open->fixed);
  if (has(plan, "/pp_config/schedule") &&
      plan["pp_config"]["schedule"].is_array())
    setIfOpen(plan, "/mesh/pp", plan["pp_config"]["schedule"].size());
  // An axis that the user's order leaves out has one rank.
  int64_t listed =
      has(plan, "/order") ? std::ssize(plan["order"]) : std::ssize(open.axes);
  for (const MeshAxis &axis : std::span(open.axes).first(listed))
    setIfOpen(plan, "/mesh/" + axis.name, 2);
  setIfOpen(plan, "/mesh", Json::object());
  return Plan::parse(toText(plan), open.source);
}
