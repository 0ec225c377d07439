#include "distopt/Schedule/Actions.h"

#include <algorithm>

namespace distopt {

static constexpr std::string_view kActionLetters = "FBIW";

std::string_view toString(Action::Kind kind) {
  return kActionLetters.substr(static_cast<size_t>(kind), 1);
}

std::optional<Action::Kind> parseActionKind(std::string_view name) {
  size_t found = kActionLetters.find(name);
  if (name.size() != 1 || found == std::string_view::npos)
    return std::nullopt;
  return static_cast<Action::Kind>(found);
}

std::string_view toString(ScheduleKind kind) {
  return kind == ScheduleKind::FThenB ? "fthenb" : "1f1b";
}

std::optional<ScheduleKind> parseScheduleKind(std::string_view name) {
  if (name == "fthenb" || name == "gpipe")
    return ScheduleKind::FThenB;
  if (name == "1f1b")
    return ScheduleKind::OneFOneB;
  return std::nullopt;
}

Schedule makeSchedule(ScheduleKind kind, int64_t stages, int64_t microBatches,
                      bool training) {
  Schedule schedule(stages);
  for (int64_t stage = 0; stage < stages; ++stage) {
    // How many forward passes run ahead of the backward ones.
    int64_t lead = kind == ScheduleKind::FThenB
                       ? microBatches - 1
                       : std::min(stages - stage - 1, microBatches - 1);
    for (int64_t tick = 0; tick < microBatches + lead; ++tick) {
      if (tick < microBatches)
        schedule[stage].push_back({Action::Kind::Forward, stage, tick});
      if (training && tick >= lead)
        schedule[stage].push_back({Action::Kind::Backward, stage, tick - lead});
    }
  }
  return schedule;
}

} // namespace distopt
