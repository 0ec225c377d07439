#ifndef DISTOPT_SCHEDULE_ACTIONS_H
#define DISTOPT_SCHEDULE_ACTIONS_H

#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace distopt {

/// One chunk's work on one micro-batch.
struct Action {
  enum class Kind : uint8_t {
    Forward,
    Backward,
    /// The two halves of `Backward`.
    InputGradient,
    WeightGradient,
  };

  Kind kind = Kind::Forward;
  int64_t chunk = 0;
  int64_t microBatch = 0;

  auto operator<=>(const Action &) const = default;
};

/// `F`, `B`, `I` or `W`.
std::string_view toString(Action::Kind kind);
std::optional<Action::Kind> parseActionKind(std::string_view name);

/// For each stage, its actions in order.
using Schedule = std::vector<std::vector<Action>>;

enum class ScheduleKind : uint8_t {
  /// All forward passes, then all backward passes.
  FThenB,
  /// After a warm-up, one forward and one backward pass in turn, so that stage
  /// `s` of `n` holds the activations of at most `n - s` micro-batches.
  OneFOneB,
};

std::string_view toString(ScheduleKind kind);
/// Takes a name in lower case.
std::optional<ScheduleKind> parseScheduleKind(std::string_view name);

/// A schedule with one chunk on each stage. Unless it is for `training`, it
/// has forward passes only.
Schedule makeSchedule(ScheduleKind kind, int64_t stages, int64_t microBatches,
                      bool training);

} // namespace distopt

#endif // DISTOPT_SCHEDULE_ACTIONS_H
