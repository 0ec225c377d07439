#include "distopt/Report/Report.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Json.h"

#include <array>
#include <strings.h>

namespace distopt {
namespace {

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
  Report report{StepTotals::of(manifest, runs)};
  report.ranks = mesh.numRanks();
  report.plan = manifest.plan;
  report.schedule = manifest.schedule;
  report.cluster = cluster ? *cluster : clusterOf(manifest);
  report.forecast = Forecast::of(manifest, report.cluster);
  report.runnersUp = manifest.runnersUp;
  report.mesh = mesh;
  report.tensors = manifest.tensors;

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
