#include "Races.h"

#include "distopt/Support/Error.h"

#include <algorithm>

namespace distopt {

bool RaceDetector::Use::clashesWith(const Use &other) const {
  return (writes || other.writes) && start.space == other.start.space &&
         start.offset < other.start.offset + other.bytes &&
         other.start.offset < start.offset + bytes;
}

RaceDetector::RaceDetector(const Manifest &manifest, const Program &program)
    : manifest(manifest), program(program), uses(program.streams),
      clocks(program.streams, Clock(program.streams)) {
  tick();
}

/// A use of no memory, by which later records differ from earlier ones.
void RaceDetector::tick() {
  uses.at(0).push_back({.start = {.offset = INT64_MIN}});
  clocks[0][0] = uses[0].size();
}

void RaceDetector::catchUp(Clock &clock, const Clock &with) {
  for (size_t stream = 0; stream < with.size(); ++stream)
    clock[stream] = std::max(clock[stream], with[stream]);
}

void RaceDetector::run(const Site &site, const CallFrame &frame) {
  if (const auto *event = site.as<instr::Event>()) {
    if (event->isRecord)
      events[event->event] = clocks.at(event->stream);
    else if (events.contains(event->event))
      catchUp(clocks.at(event->stream), events[event->event]);
    else
      throw Error("rank ", firstRankOf(manifest, program),
                  " would wait for event ", event->event, " in ",
                  site.function->name, " before the step has recorded it");
    return;
  }
  std::vector<Address> addresses = operandsOf(*site.instruction);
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
        site.as<instr::Collective>() || site.as<instr::Exchange>());
  // To read a condition, the host waits for stream 0.
  if (site.as<instr::While>() || site.as<instr::If>())
    for (Clock &clock : clocks)
      catchUp(clock, clocks[0]);
}

void RaceDetector::endGroup(Stream stream) {
  inGroup = false;
  issue(stream, /*communicates=*/true);
}

std::optional<std::pair<RaceDetector::Use, Stream>>
RaceDetector::findClash(const Use &use, Stream stream) const {
  for (Stream other = 0; other < program.streams; ++other)
    for (const Use &theirs :
         std::span(uses[other]).subspan(clocks.at(stream)[other]))
      if (use.clashesWith(theirs))
        return std::pair(theirs, other);
  return std::nullopt;
}

void RaceDetector::issue(Stream stream, bool communicates) {
  auto clash = [&](const Use &use, const Use &other, Stream theirs) {
    return Error("rank ", firstRankOf(manifest, program),
                 " would reuse a buffer that is in flight:\nnote: ",
                 other.site.describe(manifest),
                 other.writes ? " writes" : " reads", " it on stream ", theirs,
                 "\nnote: ", use.site.describe(manifest),
                 use.writes ? " writes" : " reads", " it on stream ", stream,
                 ", and no event orders the two");
  };
  Clock &clock = clocks.at(stream);
  for (size_t i = 0; i < waiting.size(); ++i) {
    for (size_t j = 0; communicates && j < i; ++j)
      if (waiting[i].clashesWith(waiting[j]))
        throw clash(waiting[i], waiting[j], stream);
    if (auto found = findClash(waiting[i], stream))
      throw clash(waiting[i], found->first, found->second);
  }
  if (!waiting.empty() && clock[0] == 0)
    throw Error("on rank ", firstRankOf(manifest, program), ", ",
                waiting.front().site.describe(manifest), " is on stream ",
                stream, ", which has not forked from stream 0");
  for (Call &call : calls)
    call.isForked &= clock[0] > call.start[0];
  if (program.streams > 1)
    uses[stream].insert(uses[stream].end(), waiting.begin(), waiting.end());
  clock[stream] = uses[stream].size();
  waiting.clear();
}

/// Fails if the parts might overlap, or something that is in flight might touch
/// one. Only a walk can tell whether that is a race.
bool RaceDetector::tryAsOneUse(const Reach &reach, const Site &site,
                               const CallFrame &frame) {
  std::vector<Use> parts, inArena;
  for (const auto &[base, extent] : reach.parts) {
    Location start = frame.resolve(base);
    Use use{site,
            {start.space, start.offset + extent.offset},
            extent.bytes,
            extent.isWritten};
    if (findClash(use, 0))
      return false;
    parts.push_back(use);
    if (base.base == Address::Base::Tensor)
      continue;
    if (start.space != Location::kArena ||
        std::ranges::any_of(
            inArena, [&](const Use &other) { return use.clashesWith(other); }))
      return false;
    inArena.push_back(use);
  }
  uses[0].insert(uses[0].end(), parts.begin(), parts.end());
  clocks[0][0] = uses[0].size();
  for (int event : reach.events)
    events[event] = Clock(program.streams);
  return true;
}

bool RaceDetector::enter(const Site &site, const CallFrame &frame) {
  if (auto found = known.find(frame.function); !inGroup && found != known.end())
    if (const std::optional<Reach> &reach = found->second;
        reach && tryAsOneUse(*reach, site, frame))
      return false;
  Call &call = calls.emplace_back();
  for (const std::vector<Use> &ofStream : uses)
    call.start.push_back(ofStream.size());
  tick();
  return true;
}

void RaceDetector::leave(const CallFrame &frame) {
  bool isClosed = calls.back().isForked && !inGroup && program.streams > 1;
  for (Stream stream = 1; stream < program.streams; ++stream)
    isClosed &= uses[stream].size() <=
                std::max(calls.back().start[stream], clocks[0][stream]);
  calls.pop_back();
  if (isClosed && !known.contains(frame.function))
    known[frame.function] = Reach::of(*frame.function);
}

void RaceDetector::finish() {
  for (Stream stream = 1; stream < program.streams; ++stream)
    if (clocks[0][stream] < uses[stream].size())
      throw Error("rank ", firstRankOf(manifest, program),
                  " would end its step with ",
                  uses[stream].back().site.describe(manifest),
                  " in flight: stream ", stream, " does not join stream 0");
}

} // namespace distopt
