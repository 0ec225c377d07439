#include "distopt/Schedule/Timeline.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace distopt {
namespace {

/// Plays a schedule, and notes when each run starts.
class Simulator {
public:
  Simulator(const Schedule &schedule, std::span<const Task> tasks)
      : schedule(schedule), tasks(tasks), clocks(schedule.size()),
        played(schedule.size()), events(schedule.size()) {
    for (size_t task = 0; task < tasks.size(); ++task) {
      if (tasks[task].target)
        transfers.emplace(tasks[task].inputs[0], task);
      else
        taskOf[{tasks[task].kind, tasks[task].chunk}] = task;
    }
  }

  std::optional<std::vector<std::vector<TaskRun>>> play() {
    for (bool progressed = true; progressed;) {
      progressed = false;
      for (size_t stage = 0; stage < schedule.size(); ++stage)
        while (played[stage] < schedule[stage].size() && playNext(stage))
          progressed = true;
    }
    std::vector<std::vector<TaskRun>> runs(schedule.size());
    for (size_t stage = 0; stage < schedule.size(); ++stage) {
      if (played[stage] < schedule[stage].size())
        return std::nullopt;
      std::ranges::sort(events[stage]);
      for (const Event &event : events[stage])
        runs[stage].push_back({event.task, event.microBatch});
    }
    return runs;
  }

private:
  /// At one time, transfers come before the work that they feed.
  struct Event {
    int64_t time;
    bool isWork;
    size_t task;
    int64_t microBatch;

    auto operator<=>(const Event &) const = default;
  };

  bool playNext(size_t stage) {
    using Kind = Action::Kind;
    const Action &action = schedule[stage][played[stage]];
    bool isUnsharded = action.kind == Kind::Backward;
    for (Kind kind : {Kind::Forward, Kind::Backward, Kind::InputGradient,
                      Kind::WeightGradient}) {
      auto found = taskOf.find({kind, action.chunk});
      if (found != taskOf.end() &&
          (isUnsharded ? kind != Kind::Forward : kind == action.kind) &&
          !playTask(stage, found->second, action.microBatch))
        return false;
    }
    ++played[stage];
    return true;
  }

  bool playTask(size_t stage, size_t task, int64_t microBatch) {
    if (finished.contains({task, microBatch}))
      return true;
    int64_t start = clocks[stage];
    for (size_t input : tasks[task].inputs) {
      auto ready = finished.find({input, microBatch});
      if (ready == finished.end())
        return false;
      start = std::max(start, ready->second);
    }
    events[stage].push_back({start, true, task, microBatch});
    clocks[stage] = start + costOf(tasks[task].kind);
    finish(stage, task, microBatch);
    return true;
  }

  void finish(size_t stage, size_t task, int64_t microBatch) {
    finished[{task, microBatch}] = clocks[stage];
    for (auto [each, end] = transfers.equal_range(task); each != end; ++each) {
      size_t transfer = each->second;
      finished[{transfer, microBatch}] = clocks[stage];
      Event event{clocks[stage], false, transfer, microBatch};
      events[stage].push_back(event);
      events[tasks[transfer].target.value_or(0)].push_back(event);
    }
  }

  const Schedule &schedule;
  std::span<const Task> tasks;
  std::map<std::pair<Action::Kind, int64_t>, size_t> taskOf;
  std::multimap<size_t, size_t> transfers;
  std::map<std::pair<size_t, int64_t>, int64_t> finished;
  std::vector<int64_t> clocks;
  std::vector<size_t> played;
  std::vector<std::vector<Event>> events;
};

using Steps = std::span<const std::vector<TaskRun>>;

bool follows(const std::vector<TaskRun> &earlier,
             const std::vector<TaskRun> &later, int64_t stride) {
  return std::ranges::equal(earlier, later, [&](TaskRun first, TaskRun second) {
    return first.task == second.task &&
           first.microBatch + stride == second.microBatch;
  });
}

/// Of the loops that start at the first step, the one that saves the most. An
/// interleaved schedule repeats only after a whole round of micro-batches.
TaskLoop bestLoop(Steps steps) {
  constexpr int64_t kMostTries = 512;
  size_t bestPeriod = 1, saved = 0;
  TaskLoop best;
  int64_t tries = 0;
  for (size_t period = 1;
       period + std::max(period, saved) <= steps.size() && tries < kMostTries;
       ++period) {
    int64_t stride = steps[period][0].microBatch - steps[0][0].microBatch;
    tries += steps[period][0].task == steps[0][0].task ? 1 : 0;
    size_t end = period;
    while (stride > 0 && end < steps.size() &&
           follows(steps[end - period], steps[end], stride))
      ++end;
    if (size_t count = end / period; period * (count - 1) > saved) {
      saved = period * (count - 1);
      bestPeriod = period;
      best = {{}, static_cast<int64_t>(count), stride};
    }
  }
  best.body.assign(steps.begin(),
                   steps.begin() + static_cast<ptrdiff_t>(bestPeriod));
  return best;
}

} // namespace

std::optional<std::vector<std::vector<TaskRun>>>
orderTasks(const Schedule &schedule, std::span<const Task> tasks) {
  return Simulator(schedule, tasks).play();
}

std::vector<TaskLoop> rollLoops(std::span<const std::vector<TaskRun>> steps) {
  std::vector<TaskLoop> loops;
  while (!steps.empty()) {
    const TaskLoop &loop = loops.emplace_back(bestLoop(steps));
    steps = steps.subspan(loop.body.size() * loop.count);
  }
  return loops;
}

} // namespace distopt
