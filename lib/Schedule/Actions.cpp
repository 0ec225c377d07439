#include "distopt/Schedule/Actions.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Json.h"

#include <algorithm>
#include <array>
#include <ranges>

namespace distopt {

static constexpr std::string_view kActionLetters = "FBIW";

std::string_view toString(Action::Kind kind) {
  return kActionLetters.substr(static_cast<size_t>(kind), 1);
}

std::optional<Action::Kind> parseActionKind(std::string_view name) {
  if (name.size() != 1)
    return std::nullopt;
  size_t found = kActionLetters.find(
      static_cast<char>(std::toupper(static_cast<unsigned char>(name[0]))));
  if (found == std::string_view::npos)
    return std::nullopt;
  return static_cast<Action::Kind>(found);
}

std::string toString(const Action &action) {
  return concat(toString(action.kind), " of chunk ", action.chunk,
                " and micro-batch ", action.microBatch);
}

static int64_t countOf(const Schedule &schedule, int64_t Action::*number) {
  int64_t count = 0;
  for (const Action &action : schedule | std::views::join)
    count = std::max(count, action.*number + 1);
  return count;
}

int64_t countChunks(const Schedule &schedule) {
  return countOf(schedule, &Action::chunk);
}

int64_t countMicroBatches(const Schedule &schedule) {
  return countOf(schedule, &Action::microBatch);
}

Schedule forwardOnly(Schedule schedule) {
  for (std::vector<Action> &actions : schedule)
    std::erase_if(actions, [](const Action &action) {
      return action.kind != Action::Kind::Forward;
    });
  return schedule;
}

std::string toJson(const Schedule &schedule) {
  Json stages = Json::array();
  for (const std::vector<Action> &actions : schedule) {
    Json &list = stages.emplace_back(Json::array());
    for (const Action &action : actions)
      list.push_back({{"kind", toString(action.kind)},
                      {"chunk", action.chunk},
                      {"micro_batch", action.microBatch}});
  }
  return toText(stages);
}

/// The first name of each kind is the one that is written.
static constexpr std::array<std::pair<std::string_view, ScheduleKind>, 7>
    kScheduleNames{{{"fthenb", ScheduleKind::FThenB},
                    {"gpipe", ScheduleKind::FThenB},
                    {"1f1b", ScheduleKind::OneFOneB},
                    {"interleaved", ScheduleKind::Interleaved},
                    {"vpp", ScheduleKind::Interleaved},
                    {"zbh1", ScheduleKind::ZbH1},
                    {"zbv", ScheduleKind::ZbV}}};

std::string_view toString(ScheduleKind kind) {
  return std::ranges::find(kScheduleNames, kind,
                           [](auto each) { return each.second; })
      ->first;
}

std::vector<std::string> scheduleNames() {
  auto names = std::views::keys(kScheduleNames);
  return {names.begin(), names.end()};
}

std::optional<ScheduleKind> parseScheduleKind(std::string_view name) {
  for (auto [known, kind] : kScheduleNames)
    if (name == known)
      return kind;
  return std::nullopt;
}

} // namespace distopt
