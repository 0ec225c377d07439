#include "Tracer.h"

#include "distopt/Runtime/Describe.h"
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

static const char *categoryOf(const Instruction &instruction) {
  return std::visit(
      []<typename Step>(const Step &) {
        if (std::is_same_v<Step, step::Call>)
          return "task";
        return std::is_same_v<Step, step::Launch> ||
                       std::is_same_v<Step, step::Gemm> ||
                       std::is_same_v<Step, step::Copy>
                   ? "compute"
                   : "communication";
      },
      instruction.step);
}

static std::string nameOfRank(const Mesh &mesh, int64_t rank) {
  std::string name = concat("rank ", rank);
  Coordinates at = mesh.coordinatesOf(rank);
  for (size_t axis = 0; axis < at.size(); ++axis)
    if (mesh.axes[axis].kind != AxisKind::Time)
      name += concat(", ", mesh.axes[axis].name, " ", at[axis]);
  return name;
}

std::string toChromeTrace(const Manifest &manifest,
                          const std::vector<const Tracer *> &ranks) {
  Instant origin = Instant::max();
  for (const Tracer *tracer : ranks)
    if (!tracer->slices().empty())
      origin = std::min(origin, tracer->slices().front().start);
  auto microseconds = [](auto duration) {
    return std::chrono::duration<double, std::micro>(duration).count();
  };

  // Events are written one by one, since a run may have millions.
  std::string text;
  auto add = [&](const Json &event) {
    text += (text.empty() ? "\n" : ",\n") + toText(event);
  };
  for (int64_t rank = 0; rank < std::ssize(ranks); ++rank) {
    auto label = [&](const char *what, Stream stream, const std::string &name) {
      add({{"ph", "M"},
           {"name", what},
           {"pid", rank},
           {"tid", stream},
           {"args", {{"name", name}}}});
    };
    label("process_name", 0, nameOfRank(manifest.mesh, rank));
    const Program &program =
        manifest.programAt(manifest.mesh.coordinatesOf(rank));
    for (Stream stream = 0; stream < program.streams; ++stream)
      label("thread_name", stream, concat("stream ", stream));

    for (const Tracer::Slice &slice : ranks[rank]->slices()) {
      Json details{{"step", slice.step}};
      if (slice.microBatch)
        details["micro_batch"] = *slice.microBatch;
      add({{"ph", "X"},
           {"name", slice.function ? slice.function->name
                                   : describe(manifest, *slice.instruction)},
           {"cat", categoryOf(*slice.instruction)},
           {"pid", rank},
           {"tid", streamOf(*slice.instruction)},
           {"ts", microseconds(slice.start - origin)},
           {"dur", microseconds(slice.end - slice.start)},
           {"args", details}});
    }
  }
  return R"({"displayTimeUnit": "ms", "traceEvents": [)" + text + "\n]}\n";
}

} // namespace distopt
