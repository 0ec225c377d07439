#include "distopt/Cost/Report.h"

#include "distopt/Cost/Traffic.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Json.h"

#include <array>
#include <strings.h>

namespace distopt {
namespace {

constexpr std::array kCommunicationNames = {
    "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast",
    "exchange",   "send"};

using ExchangeKey = std::pair<Exchange, DType>;

/// What one rank does in a function.
struct Tally {
  int64_t flops = 0;
  std::map<std::string, int64_t> communications;
  Traffic traffic;
  /// What these move depends on the rank, and not only on its program.
  std::map<ExchangeKey, int64_t> exchanges;

  void add(const Tally &other, int64_t times) {
    addTimes(flops, other.flops, times);
    traffic.add(other.traffic, times);
    for (const auto &[name, count] : other.communications)
      addTimes(communications[name], count, times);
    for (const auto &[key, count] : other.exchanges)
      addTimes(exchanges[key], count, times);
  }
};

class Counter {
public:
  Counter(const Manifest &manifest, const Program &program,
          const BodyRuns &runs)
      : manifest(manifest), unknownRuns(runs.empty() ? 1 : 0) {
    for (const Function &function : program.functions)
      functions.push_back(count(function.body));
    total = functions.at(functions.size() - 1);
    for (auto [body, times] : runs)
      total.add(count(*body), times);
  }

  Tally total;

private:
  Tally count(const Instructions &body) const {
    Tally tally;
    for (const Instruction &instruction : body)
      std::visit([&](const auto &step) { add(step, tally); }, instruction.step);
    return tally;
  }

  static void add(const auto &, Tally &) {}
  static void add(const step::Launch &launch, Tally &tally) {
    addTimes(tally.flops, launch.flops);
  }
  static void add(const step::Gemm &gemm, Tally &tally) {
    addTimes(tally.flops, gemm.shape.flops());
  }
  void add(const step::Collective &collective, Tally &tally) const {
    ++tally.communications[toString(collective.kind)];
    tally.traffic.addCollective(collective.kind,
                                sizeOf(manifest.groups.at(collective.group)),
                                collective.count * byteWidth(collective.type));
  }
  static void add(const step::Exchange &exchange, Tally &tally) {
    ++tally.communications["exchange"];
    ++tally.exchanges[{exchange.what, exchange.type}];
  }
  static void add(const step::Transfer &transfer, Tally &tally) {
    if (transfer.isSend)
      ++tally.communications["send"];
    else
      tally.traffic.addReceived(transfer.bytes);
  }
  void add(const step::Call &call, Tally &tally) const {
    tally.add(functions.at(call.function), 1);
  }
  void add(const step::Group &group, Tally &tally) const {
    tally.add(count(group.body), 1);
  }
  void add(const step::For &loop, Tally &tally) const {
    tally.add(count(loop.body), loop.count);
  }
  void add(const step::While &loop, Tally &tally) const {
    tally.add(count(loop.body), unknownRuns);
  }
  void add(const step::If &branch, Tally &tally) const {
    tally.add(count(branch.thenBody), unknownRuns);
  }

  const Manifest &manifest;
  /// What a body counts for where it stands, if the data decides whether it
  /// runs.
  int64_t unknownRuns;
  std::vector<Tally> functions;
};

/// For each mesh axis, some coordinates.
using Box = std::vector<Interval>;

/// The bytes that all ranks of `box` receive in `runs` runs of an exchange.
int64_t exchangedBytes(const Mesh &mesh, const Box &box, const ExchangeKey &key,
                       int64_t runs) {
  const auto &[exchange, type] = key;
  // Only the axes that cut the tensor tell the ranks apart.
  Shape distinct;
  int64_t alike = 1;
  for (int index = 0; index < std::ssize(mesh.axes); ++index) {
    Axis axis = mesh.axis(index);
    bool cuts = exchange.sourceMesh || exchange.targetMesh ||
                overlaps(exchange.source.cutAxes(), axis) ||
                overlaps(exchange.target.cutAxes(), axis);
    distinct.push_back(cuts ? box[index].size : 1);
    if (!mesh.isTime(axis))
      alike *= box[index].size / distinct.back();
    else if (cuts)
      runs /= axis.size;
  }
  int64_t elements = 0;
  forEachIndex(distinct, [&](Coordinates at) {
    for (size_t index = 0; index < at.size(); ++index)
      at[index] += box[index].offset;
    addTimes(elements, exchange.missing(mesh, at));
  });
  return product(Shape{runs, alike, elements, byteWidth(type)});
}

void keepLargest(int64_t &largest, int64_t value) {
  largest = std::max(largest, value);
}

/// Adds the figures of some ranks that do the same.
void addRanks(Report &report, Traffic &traffic, const Manifest &manifest,
              const Box &box, const BodyRuns &runs) {
  const Mesh &mesh = manifest.mesh;
  Coordinates first;
  int64_t ranks = 1;
  for (Interval range : box) {
    first.push_back(range.offset);
    ranks *= range.size;
  }
  const Program &program = manifest.programAt(first);
  Tally tally = Counter(manifest, program, runs).total;
  traffic.add(tally.traffic, ranks / mesh.numMicroBatches());
  for (const auto &[exchange, times] : tally.exchanges)
    traffic.addReceived(exchangedBytes(mesh, box, exchange, times));
  for (const char *name : kCommunicationNames)
    keepLargest(report.collectives[name], tally.communications[name]);

  int64_t state = 0, offloaded = 0, others = 0;
  for (const TensorInfo &tensor : manifest.tensors) {
    bool isState = tensor.role == Role::Parameter ||
                   tensor.role == Role::Frozen || tensor.role == Role::State;
    int64_t &onDevice = isState ? state : others;
    (tensor.offloaded ? offloaded : onDevice) +=
        manifest.bytesOf(tensor, mesh.rankAt(first));
  }
  keepLargest(report.matmulFlops, tally.flops);
  keepLargest(report.stateBytes, state);
  keepLargest(report.offloadedBytes, offloaded);
  keepLargest(report.tempBytes, program.arenaBytes);
  keepLargest(report.peakBytes, state + others + program.arenaBytes);
}

Cluster clusterOf(const Manifest &manifest) {
  Json plan = parseJson(manifest.plan, "the recorded plan");
  return plan.contains("cluster")
             ? Cluster::parse(toText(plan["cluster"]), "the recorded plan")
             : Cluster::forTarget(manifest.target, manifest.arch);
}

Json describeStages(const Forecast &forecast) {
  Json stages = Json::array();
  for (const Forecast::Stage &stage : forecast.stages) {
    Json inUse;
    for (size_t kind = 0; int64_t bytes : stage.fullest())
      inUse[Forecast::kMemoryKinds[kind++]] = bytes;
    stages.push_back({{"compute_seconds", stage.computeSeconds},
                      {"collective_wait_seconds", stage.collectiveWaitSeconds},
                      {"peak_bytes", stage.peakBytes},
                      {"bytes_in_use", inUse}});
  }
  return stages;
}

Json describeExplanations(const Forecast &forecast) {
  Json rows = Json::array();
  for (const Forecast::Explanation &row : forecast.explanations) {
    const Cause &cause = row.cause;
    rows.push_back({{"kind", row.kind},
                    {"axes", row.axes},
                    {"stage", row.stage},
                    {"pass", row.pass},
                    {"op", cause.op},
                    {"module", cause.module},
                    {"source", cause.file.empty()
                                   ? Json()
                                   : Json(concat(cause.file, ":", cause.line))},
                    {"reason", cause.reason},
                    {"conflict", cause.isConflict},
                    {"calls", row.calls},
                    {"bytes", row.bytes},
                    {"seconds", row.seconds}});
  }
  return rows;
}

} // namespace

Report Report::of(const Manifest &manifest, const std::vector<BodyRuns> &runs,
                  const std::optional<Cluster> &cluster) {
  const Mesh &mesh = manifest.mesh;
  Report report;
  report.ranks = mesh.numRanks();
  report.plan = manifest.plan;
  report.schedule = manifest.schedule;
  report.cluster = cluster ? *cluster : clusterOf(manifest);
  report.forecast = Forecast::of(manifest, report.cluster);
  report.runnersUp = manifest.runnersUp;
  report.mesh = mesh;
  report.tensors = manifest.tensors;

  Traffic traffic;
  if (runs.empty())
    for (const Program &program : manifest.programs)
      addRanks(report, traffic, manifest, program.ranks, {});
  for (int64_t rank = 0; rank < std::ssize(runs); ++rank) {
    Box box;
    for (int64_t coordinate : mesh.coordinatesOf(rank)) {
      const MeshAxis &axis = mesh.axes[box.size()];
      box.push_back({coordinate, axis.kind == AxisKind::Time ? axis.size : 1});
    }
    addRanks(report, traffic, manifest, box, runs[rank]);
  }
  report.commBytes = traffic.bytes();
  return report;
}

std::string Report::toJson() const {
  Json json{{"ranks", ranks},
            {"comm_bytes", commBytes},
            {"collectives", collectives},
            {"matmul_flops", matmulFlops},
            {"state_bytes", stateBytes},
            {"offloaded_bytes", offloadedBytes},
            {"temp_bytes", tempBytes},
            {"peak_bytes", peakBytes},
            {"cluster", cluster.name},
            {"fits", fits()},
            {"estimated_seconds", forecast.seconds},
            {"stages", describeStages(forecast)}};
  if (measuredCommBytes) {
    json["measured_comm_bytes"] = *measuredCommBytes;
    json["step_seconds"] = stepSeconds;
  }
  json["plan"] = parseJson(plan, "the recorded plan");
  json["schedule"] = Json::parse(distopt::toJson(schedule));
  json["explanations"] = describeExplanations(forecast);
  if (runnersUp != "null")
    json["runners_up"] = parseJson(runnersUp, "the recorded runners-up");
  return toText(json, 2) + "\n";
}

void Report::savePlan(const Path &path) const {
  if (plan == "null")
    throw errorIn(path, "there is no plan to write, since the program's own "
                        "annotations decide");
  writeFile(path, toText(parseJson(plan, "the recorded plan"), 2) + "\n");
}

void Report::save(const Path &path) const {
  bool isPage = strcasecmp(path.extension().c_str(), ".html") == 0;
  writeFile(path, isPage ? toPage() : toJson());
}

} // namespace distopt
