#include "FlightRecorder.h"

#include "distopt/Program/Describe.h"
#include "distopt/Support/Error.h"

namespace distopt {

void FlightRecorder::attach(Device &own) {
  own.prepareQueues(1, kEvents);
  std::scoped_lock lock(mutex);
  device = &own;

  marks.resize(kEvents);
}

void FlightRecorder::begin(std::string_view next, bool waits) {
  std::scoped_lock lock(mutex);
  activity = next;
  isWaiting = waits;
  present = {};
  finished = issued;
  ++entries;
}

void FlightRecorder::enter(const Place &place) {
  std::scoped_lock lock(mutex);
  if (isStopped)
    throw Error("stopped, because a rank has failed");
  present = place;
  ++entries;
}

void FlightRecorder::noteIssued() {
  int slot = static_cast<int>(issued % kEvents);
  // A call to the device may block, and the lock must stay free for readers.
  device->record(slot, streamOf(*present.instruction));
  std::scoped_lock lock(mutex);
  marks[slot] = present;
  finished = std::max(finished, ++issued - kEvents);
}

void FlightRecorder::enterGraph() {
  enter({});
  std::scoped_lock lock(mutex);
  activity += " as a CUDA graph";
  isWaiting = true;
}

void FlightRecorder::stop() {
  std::scoped_lock lock(mutex);
  isStopped = true;
}

const FlightRecorder::Place *FlightRecorder::firstUnfinished() {
  for (; finished < issued; ++finished)
    if (int slot = static_cast<int>(finished % kEvents);
        !device->hasReached(slot))
      return &marks[slot];
  return nullptr;
}

int64_t FlightRecorder::progress() {
  std::scoped_lock lock(mutex);
  firstUnfinished();
  return entries + finished;
}

FlightRecorder::Position FlightRecorder::position() {
  std::scoped_lock lock(mutex);
  if (activity.empty())
    return {"done with its part", /*isWaiting=*/true};
  const Place *unfinished = firstUnfinished();
  const Place &place = unfinished ? *unfinished : present;
  if (!place.instruction)
    return {"while " + activity, isWaiting};
  std::string where = "in " + describe(*place.manifest, *place.instruction);
  if (place.task)
    where += ", in " + place.task->name;
  if (place.microBatch)
    where += concat(" of micro-batch ", *place.microBatch);
  return {concat(where, ", while ", activity),
          communicates(*place.instruction)};
}

} // namespace distopt
