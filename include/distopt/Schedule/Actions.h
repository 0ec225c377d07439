#ifndef DISTOPT_SCHEDULE_ACTIONS_H
#define DISTOPT_SCHEDULE_ACTIONS_H

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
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

/// Such as `F of chunk 2 and micro-batch 0`.
std::string toString(const Action &action);

/// Nominally, a backward pass takes twice as long as all others.
inline int64_t costOf(Action::Kind kind) {
  return kind == Action::Kind::Backward ? 2 : 1;
}

/// For each stage, its actions in order.
using Schedule = std::vector<std::vector<Action>>;

int64_t countChunks(const Schedule &schedule);
int64_t countMicroBatches(const Schedule &schedule);
Schedule forwardOnly(Schedule schedule);
/// As in a report.
std::string toJson(const Schedule &schedule);

enum class ScheduleKind : uint8_t {
  /// All forward passes, then all backward passes.
  FThenB,
  /// After a warm-up, one forward and one backward pass in turn, so that stage
  /// `s` of `n` holds the activations of at most `n - s` micro-batches.
  OneFOneB,
  /// The same, for several chunks on each stage.
  Interleaved,
  /// 1F1B with the weight gradients put off, to fill the time that it is idle.
  ZbH1,
  /// The same with two chunks on each stage, which go down the stages and back
  /// up.
  ZbV,
};

std::string_view toString(ScheduleKind kind);
std::vector<std::string> scheduleNames();
/// Takes a name in lower case.
std::optional<ScheduleKind> parseScheduleKind(std::string_view name);

/// Unless it is for `training`, it has forward passes only. `ZbV` always has
/// two chunks on each stage.
Schedule makeSchedule(ScheduleKind kind, int64_t stages, int64_t microBatches,
                      bool training, int64_t chunksPerStage = 1);

} // namespace distopt

#endif // DISTOPT_SCHEDULE_ACTIONS_H
