#include "CommandLine.h"
#include "Destinations.h"
#include "ShapeOption.h"
#include "distopt/Api/Compiler.h"
#include "distopt/Program/Binding.h"
#include "distopt/Report/Report.h"
#include "distopt/Schedule/Playback.h"

using namespace distopt;

// NOLINTNEXTLINE(bugprone-exception-escape): these options are well formed.
int main(int argc, char **argv) {
  CLI::App app("Compiles a program and a plan into a bundle", "dist-compile");
  std::string model, plan, report, output, from, to;
  std::vector<std::string> shapes;
  bool timeline = false;
  Compiler compiler{.toBeSaved = true, .progress = printProgress};
  app.add_option("MODEL", model, "The program, in MLIR")->required();
  app.add_option("--plan", plan, "The plan, in JSON");
  app.add_option("--target", compiler.target, "cpu (the default) or cuda");
  app.add_option("--arch", compiler.arch,
                 "For cuda; by default this machine's GPU's, or else sm_90");
  addShapeOption(app, shapes);
  app.add_option("--report", report, "Where to write the report");
  app.add_flag("--timeline", timeline, "Draw the pipeline's schedule");
  app.add_option("--compile-to", to,
                 "Stop after a phase, and write its IR: imported, planned, "
                 "step, sharded, resharded, scheduled, partitioned or exec");
  app.add_option("--compile-from", from,
                 "Resume from the IR that --compile-to wrote for a phase");
  app.add_flag("--remarks{.*}", compiler.remarks,
               "Say what passes decide; =REGEX chooses the passes");
  app.add_flag("--statistics{.*}", compiler.statistics,
               "Say what each pass adds and removes; =REGEX likewise");
  app.get_option("--compile-to")->excludes("--report", "--timeline");
  app.add_option("-o", output,
                 "The bundle's folder; or the file for the IR, with - for "
                 "standard output")
      ->required();

  app.footer(R"(Examples:
  dist-compile model.mlir --plan plan.json -o bundle
  dist-compile model.mlir --plan plan.json --target cuda --arch sm_80 -o bundle
  dist-compile model.mlir --plan plan.json --compile-to sharded -o sharded.mlir
  dist-compile sharded.mlir --compile-from sharded -o bundle)");
  return runTool(app, argc, argv, [&] {
    requireDestinations({{"--report", report}},
                        {{"MODEL", model}, {"--plan", plan}, {"-o", output}});
    if (app.count("--arch") > 0)
      warnOfUnusedArch(compiler.target);
    compiler.plan = readPlan(plan);
    compiler.shapes = readShapes(shapes);
    if (app.count("--compile-from") > 0)
      compiler.from = parseCompilePhase(from);
    if (app.count("--compile-to") > 0) {
      requireDestinations({{"-o", output}},
                          {{"MODEL", model}, {"--plan", plan}});
      if (app.count("--arch") > 0 && !(compiler.plan && compiler.plan->open))
        throw Error("no phase has a use for --arch; give that when you make "
                    "the bundle");
      std::string text =
          compiler.compileTo(parseCompilePhase(to), Source::read(model));
      if (output == "-")
        std::cout << text;
      else
        writeFile(output, text);
      return;
    }
    Bundle bundle = compiler.compile(Source::read(model));
    requireShapesTaken(shapes, bundle.manifest);
    if (!report.empty())
      requireBound(bundle.manifest);
    bundle.save(output);
    if (!report.empty())
      Report::of(bundle.manifest).save(report);
    if (timeline)
      std::cout << draw(bundle.manifest.schedule);
  });
}
