#ifndef DISTOPT_SCHEDULE_ACTIONS_H
#define DISTOPT_SCHEDULE_ACTIONS_H

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace distopt {

/// One chunk's work on one micro-batch. A chunk is a run of the model's layers,
/// which Megatron calls a model chunk or a virtual pipeline stage.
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

/// Returns `F`, `B`, `I` or `W`.
std::string_view toString(Action::Kind kind);
std::optional<Action::Kind> parseActionKind(std::string_view name);

/// Returns text such as `F of chunk 2 and micro-batch 0`.
std::string toString(const Action &action);

/// Returns an action's nominal time. A full backward pass takes twice as long
/// as any other kind.
inline int64_t costOf(Action::Kind kind) {
  return kind == Action::Kind::Backward ? 2 : 1;
}

/// A pipeline schedule: for each stage, its actions in order.
using Schedule = std::vector<std::vector<Action>>;

int64_t countChunks(const Schedule &schedule);
int64_t countMicroBatches(const Schedule &schedule);
Schedule forwardOnly(Schedule schedule);
/// Returns the schedule's JSON, as a report has it.
std::string toJson(const Schedule &schedule);

enum class ScheduleKind : uint8_t {
  /// GPipe: all forward passes, then all backward passes.
  FThenB,
  /// 1F1B: after a warm-up, one forward and one backward pass in turn, so that
  /// stage `s` of `n` holds the activations of at most `n - s` micro-batches.
  OneFOneB,
  /// Megatron's interleaved 1F1B, with several chunks on each stage.
  Interleaved,
  /// Zero bubble H1: 1F1B with the weight gradients put off, to fill the time
  /// in which a stage would be idle.
  ZbH1,
  /// Zero bubble V: the weight gradients are put off too, and each stage has
  /// two chunks, which go down the stages and back up.
  ZbV,
};

std::string_view toString(ScheduleKind kind);
std::vector<std::string> scheduleNames();
/// Takes a name in lower case.
std::optional<ScheduleKind> parseScheduleKind(std::string_view name);

/// Generates a named schedule. Without `training`, the schedule has forward
/// passes only. `ZbV` always has two chunks on each stage.
Schedule makeSchedule(ScheduleKind kind, int64_t stages, int64_t microBatches,
                      bool training, int64_t chunksPerStage = 1);

} // namespace distopt

#endif // DISTOPT_SCHEDULE_ACTIONS_H
