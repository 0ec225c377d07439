#include "Journal.h"

#include "distopt/Program/Describe.h"
#include "distopt/Support/Error.h"

namespace distopt {

void Journal::attach(Device &own, int first) {
  std::scoped_lock lock(mutex);
  device = &own;
  firstEvent = first;
  marks.resize(kMarks);
}

void Journal::begin(std::string_view next, bool waits) {
  std::scoped_lock lock(mutex);
  activity = next;
  isWaiting = waits;
  present = {};
  finished = issued;
  ++entries;
}

void Journal::enter(const Place &place) {
  std::scoped_lock lock(mutex);
  if (isStopped)
    throw Error("stopped, because a rank has failed");
  present = place;
  ++entries;
}

void Journal::noteIssued() {
  int slot = static_cast<int>(issued % kMarks);
  // A call to the device may block, and the lock must stay free for readers.
  device->record(firstEvent + slot, streamOf(*present.instruction));
  std::scoped_lock lock(mutex);
  marks[slot] = present;
  finished = std::max(finished, ++issued - kMarks);
}

void Journal::enterGraph() {
  enter({});
  std::scoped_lock lock(mutex);
  activity += " as a CUDA graph";
  isWaiting = true;
}

void Journal::stop() {
  std::scoped_lock lock(mutex);
  isStopped = true;
}

const Journal::Place *Journal::firstUnfinished() {
  for (; finished < issued; ++finished)
    if (int slot = static_cast<int>(finished % kMarks);
        !device->hasReached(firstEvent + slot))
      return &marks[slot];
  return nullptr;
}

int64_t Journal::progress() {
  std::scoped_lock lock(mutex);
  firstUnfinished();
  return entries + finished;
}

Journal::Status Journal::status() {
  std::scoped_lock lock(mutex);
  if (activity.empty())
    return {"done with its part", /*isWaiting=*/true};
  const Place *unfinished = firstUnfinished();
  const Place &place = unfinished ? *unfinished : present;
  if (!place.instruction)
    return {"while " + activity, isWaiting};
  std::string where = "in " + describe(manifest, *place.instruction);
  if (place.task)
    where += ", in " + place.task->name;
  if (place.microBatch)
    where += concat(" of micro-batch ", *place.microBatch);
  return {concat(where, ", while ", activity),
          communicates(*place.instruction)};
}

} // namespace distopt
