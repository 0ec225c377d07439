#include "Races.h"

#include "distopt/Support/Error.h"

#include <algorithm>

namespace distopt {

bool RaceDetector::Use::clashesWith(const Use &other) const {
  return (writes || other.writes) && start.space == other.start.space &&
         start.offset < other.start.offset + other.bytes &&
         other.start.offset < start.offset + bytes;
}

void RaceDetector::catchUp(Clock &clock, const Clock &with) {
  for (size_t stream = 0; stream < with.size(); ++stream)
    clock[stream] = std::max(clock[stream], with[stream]);
}

void RaceDetector::run(const Site &site, const CallFrame &frame) {
  if (const auto *event = site.as<step::Event>()) {
    if (event->isRecord)
      events[event->event] = clocks.at(event->stream);
    else
      catchUp(clocks.at(event->stream), events[event->event]);
    return;
  }
  std::vector<Address> addresses = addressesOf(*site.instruction);
  for (size_t i = 0; i < site.instruction->extents.size(); ++i) {
    auto [offset, bytes, isWritten] = site.instruction->extents[i];
    Location start = frame.resolve(addresses.at(i));
    if (bytes > 0)
      waiting.push_back(
          {site, {start.space, start.offset + offset}, bytes, isWritten});
  }
  if (inGroup)
    return;
  issue(streamOf(*site.instruction),
        site.as<step::Collective>() || site.as<step::Exchange>());
  // To read a condition, the host waits for stream 0.
  if (site.as<step::While>() || site.as<step::If>())
    for (Clock &clock : clocks)
      catchUp(clock, clocks[0]);
}

void RaceDetector::endGroup(Stream stream) {
  inGroup = false;
  issue(stream, /*communicates=*/true);
}

void RaceDetector::issue(Stream stream, bool communicates) {
  auto refuseClash = [&](const Use &use, std::span<const Use> earlier,
                         Stream theirs) {
    for (const Use &other : earlier)
      if (use.clashesWith(other))
        throw Error("rank ", firstRankOf(manifest, program),
                    " would reuse a buffer that is in flight:\nnote: ",
                    other.site.describe(manifest),
                    other.writes ? " writes" : " reads", " it on stream ",
                    theirs, "\nnote: ", use.site.describe(manifest),
                    use.writes ? " writes" : " reads", " it on stream ", stream,
                    ", and no event orders the two");
  };
  Clock &clock = clocks.at(stream);
  for (size_t i = 0; i < waiting.size(); ++i) {
    if (communicates)
      refuseClash(waiting[i], std::span(waiting).first(i), stream);
    for (Stream other = 0; other < program.streams; ++other)
      refuseClash(waiting[i], std::span(uses[other]).subspan(clock[other]),
                  other);
  }
  if (program.streams > 1)
    uses[stream].insert(uses[stream].end(), waiting.begin(), waiting.end());
  clock[stream] = uses[stream].size();
  waiting.clear();
}

} // namespace distopt
