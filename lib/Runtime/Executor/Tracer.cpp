#include "Tracer.h"

#include "distopt/Program/Describe.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Json.h"

namespace distopt {

void Tracer::stamp(size_t slice, Instant Slice::*side) {
  device.stamp(streamOf(*all[slice].instruction));
  stamps.emplace_back(slice, side);
}

void Tracer::begin(const Slice &slice) {
  open.push_back(all.size());
  all.emplace_back(slice).step = steps;
  stamp(open.back(), &Slice::start);
}

void Tracer::end() {
  stamp(open.back(), &Slice::end);
  open.pop_back();
}

void Tracer::endStep() {
  std::vector<Instant> times = device.takeStamps();
  for (size_t i = 0; i < stamps.size(); ++i)
    all[stamps[i].first].*stamps[i].second = times.at(i);
  stamps.clear();
  ++steps;
}

static const char *categoryOf(const Tracer::Slice &slice) {
  if (slice.function)
    return "task";
  return communicates(*slice.instruction) ? "communication" : "compute";
}

std::string Tracer::toEvents(const Manifest &manifest, int64_t rank) const {
  auto microseconds = [](auto duration) {
    return std::chrono::duration<double, std::micro>(duration).count();
  };
  // Events are written one by one, since a run may have millions.
  std::string text;
  auto add = [&](const Json &event) {
    text += (text.empty() ? "" : ",\n") + toText(event);
  };
  auto label = [&](const char *what, Stream stream, const std::string &name) {
    add({{"ph", "M"},
         {"name", what},
         {"pid", rank},
         {"tid", stream},
         {"args", {{"name", name}}}});
  };
  label("process_name", 0, describeRank(manifest.mesh, rank));
  const Program &program =
      manifest.programAt(manifest.mesh.coordinatesOf(rank));
  for (Stream stream = 0; stream < program.streams; ++stream)
    label("thread_name", stream, concat("stream ", stream));

  for (const Slice &slice : all) {
    Json details{{"step", slice.step}};
    if (slice.microBatch)
      details["micro_batch"] = *slice.microBatch;
    add({{"ph", "X"},
         {"name", slice.function ? slice.function->name
                                 : describe(manifest, *slice.instruction)},
         {"cat", categoryOf(slice)},
         {"pid", rank},
         {"tid", streamOf(*slice.instruction)},
         {"ts", microseconds(slice.start - origin)},
         {"dur", microseconds(slice.end - slice.start)},
         {"args", details}});
  }
  return text;
}

std::string toChromeTrace(const std::vector<std::string> &ranks) {
  std::string text = R"({"displayTimeUnit": "ms", "traceEvents": [)";
  for (const std::string &events : ranks)
    text += (&events == ranks.data() ? "\n" : ",\n") + events;
  return text + "\n]}\n";
}

} // namespace distopt
