#include "CommandLine.h"
#include "Destinations.h"
#include "ShapeOption.h"
#include "distopt/Api/Compiler.h"
#include "distopt/Report/Report.h"
#include "distopt/Support/Json.h"

using namespace distopt;

/// `--devices` and `--cluster` stand for keys of the plan, and replace them.
static std::optional<Plan> gatherPlan(const std::string &path,
                                      std::optional<int64_t> devices,
                                      const std::optional<Cluster> &cluster) {
  if (!devices && (path.empty() || !cluster))
    return readPlan(path);
  Json plan =
      path.empty() ? Json::object() : readJson(path, limits::kSettingsBytes);
  if (devices && plan.is_object())
    plan["auto"] = {{"devices", *devices}};
  if (cluster && plan.is_object())
    plan["cluster"] = Json::parse(cluster->toJson());
  return Plan::parse(toText(plan), path.empty() ? "--devices" : path);
}

// NOLINTNEXTLINE(bugprone-exception-escape): these options are well formed.
int main(int argc, char **argv) {
  CLI::App app("Predicts a plan's step time and memory and explains its "
               "collectives, or finds a plan",
               "dist-estimate");
  std::string model, plan, clusterName, report, output;
  std::optional<int64_t> devices;
  std::vector<std::string> shapes;
  Compiler compiler{.progress = printProgress};
  app.add_option("MODEL", model, "The program, in MLIR")->required();
  app.add_option("--plan", plan, "The plan, in JSON");
  app.add_option("--cluster", clusterName,
                 "cpu, a100, h100 or a file, in place of the plan's");
  app.add_option("--devices", devices,
                 "Search for what the plan leaves open, on this many devices");
  app.add_option("--target", compiler.target, "cpu (the default) or cuda");
  addShapeOption(app, shapes);
  app.add_option(
      "--report", report,
      "Where to write the report: JSON, or a page if it ends in .html");
  app.add_option("-o", output,
                 "Where to write the plan, with everything filled in");

  app.footer(R"(Examples:
  dist-estimate model.mlir --plan plan.json --cluster h100 --report report.html
  dist-estimate model.mlir --plan plan.json --devices 64 -o found.json)");
  return runTool(app, argc, argv, [&] {
    // A plan may be filled in where it is.
    requireDestinations({{"--report", report}, {"-o", output}},
                        {{"MODEL", model}, {"--cluster", clusterName}});
    requireDestinations({{"--report", report}}, {{"--plan", plan}});
    std::optional<Cluster> cluster;
    if (!clusterName.empty())
      cluster = Cluster::find(clusterName);
    compiler.plan = gatherPlan(plan, devices, cluster);
    compiler.shapes = readShapes(shapes);
    Manifest manifest = compiler.estimate(Source::read(model));
    requireShapesTaken(shapes, manifest);
    Report figures = Report::of(manifest, {}, cluster);
    if (!output.empty())
      figures.savePlan(output);
    if (!report.empty())
      figures.save(report);
    std::cout << figures.toTable();
  });
}
