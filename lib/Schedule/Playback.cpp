// Plays a schedule, to validate it and to draw it. Each stage runs its next
// action as soon as the stage is free and the action's inputs are done. If no
// stage can go on, following who waits for whom finds the cycle.
//
// Under 1F1B with 2 stages and 2 micro-batches, where F takes 1 unit and B
// takes 2, stage 0 starts B0 at time 4, when stage 1 has finished its own:
//
//   time     0  1  2  3  4  5  6  7  8
//   stage 0  F0 F1 .  .  B0--- .  B1---
//   stage 1  .  F0 B0--- F1 B1--- .  .

#include "distopt/Schedule/Playback.h"

#include "distopt/Support/Error.h"

#include <algorithm>
#include <map>
#include <ranges>

namespace distopt {
namespace {

using Kind = Action::Kind;

/// Returns the key under which other actions wait for this one. A full backward
/// pass has the key of its input gradient.
Action keyOf(Action action) {
  if (action.kind == Kind::Backward)
    action.kind = Kind::InputGradient;
  return action;
}

class ActionPlayer {
public:
  explicit ActionPlayer(const Schedule &schedule)
      : schedule(schedule), chunks(countChunks(schedule)),
        starts(schedule.size()), clocks(schedule.size()) {}

  std::vector<std::vector<int64_t>> run() && {
    for (bool progressed = true; progressed;) {
      progressed = false;
      for (size_t stage = 0; stage < schedule.size(); ++stage)
        while (!isDone(stage) && playNext(stage))
          progressed = true;
    }
    for (size_t stage = 0; stage < schedule.size(); ++stage)
      if (!isDone(stage))
        throw Error("would deadlock:", describeCycle(stage));
    return std::move(starts);
  }

private:
  bool isDone(size_t stage) const {
    return starts[stage].size() == schedule[stage].size();
  }
  const Action &nextOf(size_t stage) const {
    return schedule[stage][starts[stage].size()];
  }

  std::vector<Action> inputsOf(const Action &action) const {
    auto [kind, chunk, microBatch] = action;
    if (kind == Kind::WeightGradient)
      return {{Kind::InputGradient, chunk, microBatch}};
    std::vector<Action> inputs;
    if (kind != Kind::Forward)
      inputs.push_back({Kind::Forward, chunk, microBatch});
    int64_t source = kind == Kind::Forward ? chunk - 1 : chunk + 1;
    if (source >= 0 && source < chunks)
      inputs.push_back(keyOf({kind, source, microBatch}));
    return inputs;
  }

  bool playNext(size_t stage) {
    const Action &action = nextOf(stage);
    int64_t start = clocks[stage];
    for (const Action &input : inputsOf(action)) {
      auto found = finished.find(input);
      if (found == finished.end())
        return false;
      start = std::max(start, found->second);
    }
    starts[stage].push_back(start);
    finished[keyOf(action)] = clocks[stage] = start + costOf(action.kind);
    return true;
  }

  /// Returns the action for which a stage waits, and the stage that has that
  /// action.
  std::pair<Action, size_t> awaitedBy(size_t stage) const {
    for (const Action &input : inputsOf(nextOf(stage)))
      for (size_t other = 0; other < schedule.size(); ++other)
        if (auto found = std::ranges::find(schedule[other], input, keyOf);
            found != schedule[other].end() && !finished.contains(input))
          return {*found, other};
    throw Error("lacks an action that ", toString(nextOf(stage)), " needs");
  }

  std::string describeCycle(size_t stage) const {
    for (size_t i = 0; i < schedule.size(); ++i)
      stage = awaitedBy(stage).second;
    std::string text;
    for (size_t at = stage; text.empty() || at != stage;) {
      auto [awaited, other] = awaitedBy(at);
      text += concat("\nnote: stage ", at, " is at ", toString(nextOf(at)),
                     ", which needs stage ", other, "'s ", toString(awaited));
      at = other;
    }
    return text;
  }

  const Schedule &schedule;
  int64_t chunks;
  std::vector<std::vector<int64_t>> starts;
  std::vector<int64_t> clocks;
  std::map<Action, int64_t> finished;
};

void requireOneStageEach(const Schedule &schedule) {
  std::map<int64_t, size_t> stages;
  for (size_t stage = 0; stage < schedule.size(); ++stage)
    for (const Action &action : schedule[stage])
      if (size_t first = stages.emplace(action.chunk, stage).first->second;
          first != stage)
        throw Error("has chunk ", action.chunk, " on both stage ", first,
                    " and stage ", stage);
}

} // namespace

std::vector<std::vector<int64_t>> play(const Schedule &schedule) {
  return ActionPlayer(schedule).run();
}

void requireValid(const Schedule &schedule, int64_t stages,
                  int64_t microBatches, bool training) {
  if (std::ssize(schedule) != stages)
    throw Error("has lists for ", schedule.size(), " stages, but the mesh has ",
                stages);
  requireOneStageEach(schedule);
  std::map<std::pair<int64_t, int64_t>, std::string> work;
  for (const Action &action : schedule | std::views::join) {
    if (action.microBatch >= microBatches)
      throw Error("has ", toString(action), ", but there are only ",
                  microBatches, " micro-batches");
    work[{action.chunk, action.microBatch}] += toString(action.kind);
    training |= action.kind != Kind::Forward;
  }
  for (int64_t chunk = 0, chunks = countChunks(schedule); chunk < chunks;
       ++chunk)
    for (int64_t microBatch = 0; microBatch < microBatches; ++microBatch)
      if (const std::string &kinds = work[{chunk, microBatch}];
          training ? kinds != "FB" && kinds != "FIW" : kinds != "F")
        throw Error("has ", kinds.empty() ? "nothing" : kinds, " for chunk ",
                    chunk, " and micro-batch ", microBatch, ", and needs ",
                    training ? "FB or FIW" : "F");
  play(schedule);
}

} // namespace distopt
