#include "Capture.h"

#include <algorithm>
#include <driver_types.h>

namespace distopt::mocks {

void Graph::launch(Gpu &on, Gpu::Stream &stream) const {
  require(on.index == gpu, "the graph was captured on GPU ", gpu);
  std::vector<Gpu::Stream *> streams{&stream};
  while (streams.size() < lanes)
    streams.push_back(&on.createStream());
  std::vector<Milestone> records(marks);
  for (const auto &[lane, what] : nodes) {
    if (const auto *replay = std::get_if<Replay>(&what)) {
      (*replay)(on, *streams[lane]);
      continue;
    }
    auto [isRecord, mark] = std::get<Edge>(what);
    if (isRecord)
      records[mark] = std::make_shared<bool>(false);
    on.enqueue(*streams[lane], isRecord ? Work::reaching(records[mark])
                                        : Work::awaiting(records[mark]));
  }
  for (size_t lane = 1; lane < lanes; ++lane)
    streams[lane]->endsWhenIdle = true;
}

void Capture::begin(Gpu &gpu, Gpu::Stream &origin, Bars bars) {
  if (origin.capture)
    throw Refusal(cudaErrorIllegalState, "the stream is capturing already");
  auto capture = std::make_shared<Capture>();
  capture->graph.gpu = gpu.index;
  capture->bars = bars;
  capture->enter(origin);
  running.insert(capture.get());
}

Graph Capture::end(Gpu::Stream &origin) {
  std::shared_ptr<Capture> capture = origin.capture;
  if (!capture)
    throw Refusal(cudaErrorIllegalState, "the stream is not capturing");
  if (capture->laneOf(origin) != 0)
    capture->breach(cudaErrorStreamCaptureUnmatched,
                    "the capture began on another stream");
  if (capture->bars != Bars::NoThread &&
      capture->thread != std::this_thread::get_id())
    capture->breach(cudaErrorStreamCaptureWrongThread,
                    "the capture began on another thread");
  capture->release();
  if (capture->isSpoilt())
    throw Refusal(cudaErrorStreamCaptureInvalidated,
                  concat("the capture has failed: ", capture->firstBreach));
  const std::vector<Clock> &clocks = capture->clocks;
  for (size_t lane = 1; lane < clocks.size(); ++lane)
    if (lane >= clocks[0].size() || clocks[0][lane] < clocks[lane][lane])
      throw Refusal(cudaErrorStreamCaptureUnjoined,
                    "a stream of the capture has not joined the first");
  return std::move(capture->graph);
}

void Capture::requireNoneBars(std::string_view call) {
  for (Capture *capture : running)
    if (capture->bars == Bars::AllThreads ||
        (capture->bars == Bars::OwnThread &&
         capture->thread == std::this_thread::get_id()))
      capture->breach(cudaErrorStreamCaptureUnsupported,
                      concat(call, " is not allowed during a capture"));
}

void Capture::add(Gpu::Stream &stream, Replay replay) {
  require(!isSpoilt(), "the capture has failed: ", firstBreach);
  size_t lane = laneOf(stream);
  ++clocks[lane][lane];
  graph.nodes.push_back({lane, std::move(replay)});
}

size_t Capture::record(Gpu::Stream &stream) {
  size_t lane = laneOf(stream);
  records.push_back(clocks[lane]);
  graph.nodes.push_back({lane, Graph::Edge{true, graph.marks}});
  return graph.marks++;
}

void Capture::wait(Gpu::Stream &stream, size_t mark) {
  if (!stream.capture)
    enter(stream);
  if (stream.capture.get() != this)
    stream.capture->breach(cudaErrorStreamCaptureMerge,
                           "the event belongs to another capture");
  size_t lane = laneOf(stream);
  Clock &clock = clocks[lane];
  const Clock &reached = records[mark];
  clock.resize(std::max(clock.size(), reached.size()));
  for (size_t other = 0; other < reached.size(); ++other)
    clock[other] = std::max(clock[other], reached[other]);
  graph.nodes.push_back({lane, Graph::Edge{false, mark}});
}

void Capture::breach(int status, const std::string &reason) {
  if (!isSpoilt())
    firstBreach = reason;
  throw Refusal(status, reason);
}

void Capture::lose(const Gpu::Stream &stream) {
  if (!isSpoilt())
    firstBreach = "one of its streams was destroyed";
  if (size_t lane = laneOf(stream); lane > 0)
    streams[lane] = nullptr;
  else
    release();
}

size_t Capture::laneOf(const Gpu::Stream &stream) const {
  return std::ranges::find(streams, &stream) - streams.begin();
}

void Capture::enter(Gpu::Stream &stream) {
  stream.capture = shared_from_this();
  streams.push_back(&stream);
  graph.lanes = streams.size();
  // The fork counts as a step, so a lane with no work must join too.
  clocks.emplace_back(streams.size()).back() = 1;
}

void Capture::release() {
  std::shared_ptr<Capture> self = shared_from_this();
  for (Gpu::Stream *stream : streams)
    if (stream)
      stream->capture = nullptr;
  streams.clear();
  running.erase(this);
}

} // namespace distopt::mocks
