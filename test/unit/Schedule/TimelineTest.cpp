#include "distopt/Schedule/Timeline.h"

#include <gmock/gmock.h>

namespace distopt {
namespace timeline_test {

using Kind = Action::Kind;

std::string spell(const std::vector<Action> &actions) {
  std::string text;
  for (const Action &action : actions)
    text +=
        std::string(toString(action.kind)) + std::to_string(action.microBatch);
  return text;
}

TEST(MakeSchedule, WarmsUpByTheDistanceToTheLastStage) {
  Schedule schedule =
      makeSchedule(ScheduleKind::OneFOneB, 3, 4, /*training=*/true);
  EXPECT_EQ(spell(schedule[0]), "F0F1F2B0F3B1B2B3");
  EXPECT_EQ(spell(schedule[2]), "F0B0F1B1F2B2F3B3");
  EXPECT_EQ(spell(makeSchedule(ScheduleKind::OneFOneB, 4, 2, true)[0]),
            "F0F1B0B1");
  EXPECT_EQ(spell(makeSchedule(ScheduleKind::FThenB, 2, 2, true)[1]),
            "F0F1B0B1");
  EXPECT_EQ(spell(makeSchedule(ScheduleKind::OneFOneB, 2, 3, false)[0]),
            "F0F1F2");
}

/// Every stage feeds all later ones, and gets a gradient from each.
std::vector<Task> denselyConnected(int64_t stages) {
  std::vector<Task> tasks;
  for (Kind kind : {Kind::Forward, Kind::Backward}) {
    std::vector<size_t> earlier;
    for (int64_t turn = 0; turn < stages; ++turn) {
      int64_t stage = kind == Kind::Forward ? turn : stages - 1 - turn;
      Task task{kind, stage};
      for (size_t source : earlier) {
        task.inputs.push_back(tasks.size());
        tasks.push_back({kind, tasks[source].chunk, {source}, stage});
      }
      earlier.push_back(tasks.size());
      tasks.push_back(task);
    }
  }
  return tasks;
}

/// Plays the runs with transfers that need both ends at once, and no groups.
bool finishesUnbuffered(std::vector<std::vector<TaskRun>> runs,
                        const std::vector<Task> &tasks) {
  for (bool progressed = true; progressed;) {
    progressed = false;
    for (std::vector<TaskRun> &own : runs) {
      if (own.empty())
        continue;
      const Task &task = tasks[own.front().task];
      if (task.target) {
        std::vector<TaskRun> &peer = runs[*task.target];
        if (&peer == &own || peer.empty() || peer.front() != own.front())
          continue;
        peer.erase(peer.begin());
      }
      own.erase(own.begin());
      progressed = true;
    }
  }
  return std::ranges::all_of(runs, &std::vector<TaskRun>::empty);
}

TEST(OrderTasks, NeverDeadlocksThoughNoSendBuffers) {
  for (ScheduleKind kind : {ScheduleKind::OneFOneB, ScheduleKind::FThenB})
    for (int64_t stages = 1; stages <= 5; ++stages)
      for (int64_t microBatches = 1; microBatches <= 7; ++microBatches) {
        std::vector<Task> tasks = denselyConnected(stages);
        auto runs =
            orderTasks(makeSchedule(kind, stages, microBatches, true), tasks);
        ASSERT_TRUE(runs);
        EXPECT_EQ(std::ssize(runs->front()), 2 * stages * microBatches);
        EXPECT_TRUE(finishesUnbuffered(*runs, tasks))
            << stages << " " << microBatches;
      }
}

TEST(OrderTasks, RefusesAScheduleThatWaitsInACycle) {
  Schedule schedule{{{Kind::Backward, 0, 0}, {Kind::Forward, 0, 0}},
                    {{Kind::Forward, 1, 0}, {Kind::Backward, 1, 0}}};
  EXPECT_FALSE(orderTasks(schedule, denselyConnected(2)));
}

size_t rolledSize(ScheduleKind kind, int64_t microBatches) {
  std::vector<std::vector<TaskRun>> groups, unrolled;
  Schedule schedule = makeSchedule(kind, 4, microBatches, true,
                                   kind == ScheduleKind::Interleaved ? 3 : 1);
  for (const Action &action : schedule[1])
    groups.push_back({{4 * static_cast<size_t>(action.chunk) +
                           static_cast<size_t>(action.kind),
                       action.microBatch}});
  size_t size = 0;
  for (const TaskLoop &loop : rollLoops(groups)) {
    size += loop.body.size();
    for (int64_t round = 0; round < loop.count; ++round)
      for (const std::vector<TaskRun> &group : loop.body)
        unrolled.push_back(
            {{group[0].task, group[0].microBatch + round * loop.stride}});
  }
  EXPECT_EQ(unrolled, groups);
  return size;
}

TEST(RollLoops, CodeDoesNotGrowWithTheMicroBatches) {
  for (ScheduleKind kind :
       {ScheduleKind::FThenB, ScheduleKind::OneFOneB, ScheduleKind::Interleaved,
        ScheduleKind::ZbH1, ScheduleKind::ZbV})
    EXPECT_EQ(rolledSize(kind, 5001), rolledSize(kind, 41)) << toString(kind);
}

} // namespace timeline_test
} // namespace distopt
