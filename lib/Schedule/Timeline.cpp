#include "distopt/Schedule/Timeline.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace distopt {
namespace {

/// Plays a schedule, and notes when each run starts.
class Player {
public:
  Player(const Schedule &schedule, std::span<const Task> tasks)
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
    const Action &action = schedule[stage][played[stage]];
    if (auto found = taskOf.find({action.kind, action.chunk});
        found != taskOf.end()) {
      size_t task = found->second;
      int64_t start = clocks[stage];
      for (size_t input : tasks[task].inputs) {
        auto ready = finished.find({input, action.microBatch});
        if (ready == finished.end())
          return false;
        start = std::max(start, ready->second);
      }
      events[stage].push_back({start, true, task, action.microBatch});
      clocks[stage] = start + (action.kind == Action::Kind::Backward ? 2 : 1);
      finish(stage, task, action.microBatch);
    }
    ++played[stage];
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

bool follows(const std::vector<TaskRun> &earlier,
             const std::vector<TaskRun> &later) {
  return std::ranges::equal(earlier, later, [](TaskRun first, TaskRun second) {
    return first.task == second.task &&
           first.microBatch + 1 == second.microBatch;
  });
}

} // namespace

std::optional<std::vector<std::vector<TaskRun>>>
orderTasks(const Schedule &schedule, std::span<const Task> tasks) {
  return Player(schedule, tasks).play();
}

std::vector<TaskLoop> rollLoops(std::span<const std::vector<TaskRun>> steps) {
  std::vector<TaskLoop> loops;
  while (!steps.empty()) {
    // The period is the distance to the first step's own successor.
    auto successor = std::ranges::find_if(
        steps, [&](const auto &step) { return follows(steps[0], step); });
    size_t period = successor - steps.begin(), end = period;
    while (end < steps.size() && follows(steps[end - period], steps[end]))
      ++end;
    size_t count = end / period;
    if (count == 1)
      period = 1;
    std::span body = steps.first(period);
    loops.push_back({{body.begin(), body.end()}, static_cast<int64_t>(count)});
    steps = steps.subspan(period * count);
  }
  return loops;
}

} // namespace distopt
