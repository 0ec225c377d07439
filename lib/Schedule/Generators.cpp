// The named schedules.

#include "distopt/Schedule/Actions.h"

#include "distopt/Support/Shape.h"

#include <algorithm>
#include <array>

namespace distopt {
namespace {

using Kind = Action::Kind;
using Actions = std::vector<Action>;

struct Grid {
  int64_t stages = 1, microBatches = 1, chunksPerStage = 1;
};

/// One stage's forward or backward passes. A round of micro-batches goes
/// through each of its chunks in turn, and the larger rounds come first.
Actions inRounds(const Grid &grid, int64_t stage, int64_t rounds, Kind kind) {
  Actions actions;
  for (int64_t round = 0, first = 0; round < rounds; ++round) {
    int64_t end = first + ceilDiv(grid.microBatches - first, rounds - round);
    for (int64_t turn = 0; turn < grid.chunksPerStage; ++turn) {
      int64_t lap =
          kind == Kind::Forward ? turn : grid.chunksPerStage - 1 - turn;
      for (int64_t microBatch = first; microBatch < end; ++microBatch)
        actions.push_back({kind, lap * grid.stages + stage, microBatch});
    }
    first = end;
  }
  return actions;
}

/// All but the V schedule are three streams of work, each a fixed distance
/// behind the one before.
Actions staggered(ScheduleKind kind, const Grid &grid, int64_t stage) {
  bool isInTurn = kind != ScheduleKind::FThenB,
       splits = kind == ScheduleKind::ZbH1;
  // A round with a micro-batch for each stage is back for its next chunk in
  // time.
  int64_t rounds =
      isInTurn ? std::max<int64_t>(grid.microBatches / grid.stages, 1) : 1;
  Actions forward = inRounds(grid, stage, rounds, Kind::Forward),
          backward = inRounds(grid, stage, rounds,
                              splits ? Kind::InputGradient : Kind::Backward);
  int64_t count = std::ssize(forward), lead = count;
  if (isInTurn)
    lead = (grid.chunksPerStage - 1) * ceilDiv(grid.microBatches, rounds) +
           grid.stages - 1 - stage;
  // Later stages hold fewer activations, so they can put off more.
  int64_t delay = lead + stage;

  Actions actions;
  for (int64_t tick = 0; tick < count + delay; ++tick) {
    if (tick < count)
      actions.push_back(forward[tick]);
    if (tick >= lead && tick - lead < count)
      actions.push_back(backward[tick - lead]);
    if (splits && tick >= delay)
      actions.emplace_back(backward[tick - delay]).kind = Kind::WeightGradient;
  }
  return actions;
}

/// ZB-V of Qi et al., "Pipeline Parallelism with Controllable Memory". It needs
/// twice as many micro-batches as stages, so any that are missing are planned
/// and left out.
Actions inAV(const Grid &grid, int64_t stage) {
  enum Work : uint8_t { FDown, IDown, WDown, FUp, IUp, WUp };
  constexpr std::array kKinds{Kind::Forward, Kind::InputGradient,
                              Kind::WeightGradient};
  Actions actions;
  std::array<int64_t, 2 * kKinds.size()> next{};
  auto repeat = [&](int64_t times, std::initializer_list<Work> pattern) {
    for (int64_t i = 0; i < times; ++i)
      for (Work work : pattern)
        if (int64_t microBatch = next[work]++; microBatch < grid.microBatches)
          actions.push_back({kKinds[work % kKinds.size()],
                             work < FUp ? stage : 2 * grid.stages - 1 - stage,
                             microBatch});
  };
  int64_t toTurn = grid.stages - stage,
          planned = std::max(grid.microBatches, 2 * grid.stages - 1);
  repeat(2 * toTurn - 1, {FDown});
  repeat(stage, {FUp, FDown});
  repeat(toTurn, {FUp, IUp, WUp});
  repeat(planned - grid.stages, {FDown, IDown, WDown, FUp, IUp, WUp});
  repeat(stage, {IDown, IUp});
  repeat(toTurn, {IDown, WDown});
  repeat(stage, {WUp, WDown});
  return actions;
}

} // namespace

Schedule makeSchedule(ScheduleKind kind, int64_t stages, int64_t microBatches,
                      bool training, int64_t chunksPerStage) {
  Grid grid{stages, microBatches, chunksPerStage};
  Schedule schedule;
  for (int64_t stage = 0; stage < stages; ++stage)
    schedule.push_back(kind == ScheduleKind::ZbV
                           ? inAV(grid, stage)
                           : staggered(kind, grid, stage));
  return training ? schedule : forwardOnly(schedule);
}

} // namespace distopt
