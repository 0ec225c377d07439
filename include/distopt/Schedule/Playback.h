#ifndef DISTOPT_SCHEDULE_PLAYBACK_H
#define DISTOPT_SCHEDULE_PLAYBACK_H

#include "distopt/Schedule/Actions.h"

#include <string>

/// Plays a schedule with nominal costs and free transfers. A forward pass waits
/// for that of the chunk before, and a backward pass for that of the chunk
/// after.
namespace distopt {

/// When each action of each stage starts. Throws an `Error`, which goes on from
/// what the schedule is called, if some wait in a cycle.
std::vector<std::vector<int64_t>> play(const Schedule &schedule);

/// Throws likewise unless the schedule runs to its end, has each chunk on one
/// stage, and does each chunk's work on each micro-batch exactly once. It may
/// lack all backward passes, unless it is for `training`.
void requireValid(const Schedule &schedule, int64_t stages,
                  int64_t microBatches, bool training);

/// A line of text for each stage, along which time runs; and how long the
/// stages are idle, and how many activations they hold.
std::string draw(const Schedule &schedule);

} // namespace distopt

#endif // DISTOPT_SCHEDULE_PLAYBACK_H
