#ifndef DISTOPT_SCHEDULE_PLAYBACK_H
#define DISTOPT_SCHEDULE_PLAYBACK_H

#include "distopt/Schedule/Actions.h"

#include <string>

/// These functions play a schedule with nominal costs and free transfers. A
/// chunk's forward pass waits for the forward pass of the chunk before, and its
/// backward pass for the backward pass of the chunk after. The text of their
/// errors continues a sentence whose subject is the schedule.
namespace distopt {

/// Returns when each action of each stage starts. Throws an `Error` if some
/// actions wait in a cycle.
std::vector<std::vector<int64_t>> play(const Schedule &schedule);

/// Throws an `Error` unless the schedule runs to its end, has each chunk on one
/// stage, and does each chunk's work on each micro-batch exactly once. Without
/// `training`, the schedule may lack all backward passes.
void requireValid(const Schedule &schedule, int64_t stages,
                  int64_t microBatches, bool training);

/// Draws a line of text for each stage, along which time runs. A last line
/// gives the pipeline's bubble, and how many activations a stage holds.
std::string draw(const Schedule &schedule);

} // namespace distopt

#endif // DISTOPT_SCHEDULE_PLAYBACK_H
