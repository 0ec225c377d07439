#include "CommandLine.h"
#include "distopt/Runtime/Checker.h"
#include "distopt/Runtime/TensorFiles.h"
#include "distopt/Support/Error.h"

#include <chrono>
#include <iomanip>

using namespace distopt;

namespace {

struct Options {
  std::string model, plan, backend, arch, inputs, outputs, report;
  int64_t steps = 1;
  bool check = false;
};

Bundle loadOrCompile(const Options &options) {
  if (std::filesystem::is_directory(options.model)) {
    if (!options.plan.empty() || !options.arch.empty())
      throw errorIn(
          options.model,
          "a bundle is compiled already; leave out --plan and --arch");
    return Bundle::load(options.model);
  }
  Compiler compiler{.plan = readPlan(options.plan),
                    .keepGradients = options.check};
  if (!options.backend.empty())
    compiler.target = options.backend;
  if (!options.arch.empty())
    compiler.arch = options.arch;
  return compiler.compile(Source::read(options.model));
}

Bundle compileForOneDevice(const Bundle &bundle) {
  Compiler compiler{.keepGradients = true, .onOneDevice = true};
  if (bundle.manifest.plan != "null")
    compiler.plan = Plan::parse(bundle.manifest.plan, Bundle::kManifestFile);
  return compiler.compile(
      {bundle.file(Bundle::kSourceFile), Bundle::kSourceFile});
}

/// Prints about ten of the steps, and besides those one every few seconds.
class Progress {
public:
  explicit Progress(int64_t steps) : steps(steps) {}

  void note(int64_t step, Session &session) {
    Clock::time_point now = Clock::now();
    if (step != 1 && step != steps && step % ceilDiv(steps, 10) != 0 &&
        now - printed < std::chrono::seconds(5))
      return;
    printed = now;
    std::cout << "step " << step << "/" << steps;
    for (const TensorInfo &tensor : session.manifest().tensors)
      if (tensor.role == Role::Result && tensor.layout.dims.empty())
        std::cout << "  " << tensor.name << " " << session.read(tensor)[0];
    std::cout << concat("  (", std::fixed, std::setprecision(1),
                        std::chrono::duration<double>(now - started).count(),
                        " s)\n")
              << std::flush;
  }

private:
  using Clock = std::chrono::steady_clock;

  int64_t steps;
  Clock::time_point started = Clock::now(), printed = started;
};

void run(const Options &options) {
  if (options.steps < 1)
    throw Error("--steps must be at least 1, not ", options.steps);
  if (!options.outputs.empty())
    requireWritableFile(options.outputs);
  if (!options.report.empty())
    Report::requireWritable(options.report);
  Bundle bundle = loadOrCompile(options);
  std::string backend =
      options.backend.empty() ? bundle.manifest.target : options.backend;
  Session session(std::move(bundle), backend);
  if (!options.inputs.empty())
    loadInputs(session, options.inputs);

  std::optional<Session> reference;
  std::optional<Checker> checker;
  if (options.check)
    checker.emplace(session, reference.emplace(
                                 compileForOneDevice(session.bundle()), "cpu"));
  Progress progress(options.steps);
  for (int64_t step = 1; step <= options.steps; ++step) {
    checker ? checker->step() : session.step();
    progress.note(step, session);
  }
  if (int64_t ranks = session.manifest().mesh.numRanks(); checker)
    std::cout << "check: " << ranks
              << (ranks == 1 ? " rank equals" : " ranks equal")
              << " one device in all " << checker->tensorsCompared()
              << " tensors of every step, to within " << std::setprecision(2)
              << checker->largestError() << " of each tensor's magnitude\n";

  if (checker && checker->notFinite() > 0)
    std::cout << "check: " << checker->notFinite()
              << " elements were infinite or NaN, on one device too\n";

  if (!options.outputs.empty())
    saveOutputs(session, options.outputs);
  if (!options.report.empty())
    session.report().save(options.report);
}

} // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): these options are well formed.
int main(int argc, char **argv) {
  CLI::App app("Runs a program or a bundle on all of its ranks", "dist-run");
  Options options;
  app.add_option("MODEL", options.model, "The program, in MLIR, or a bundle")
      ->required();
  app.add_option("--plan", options.plan, "The plan, in JSON");
  app.add_option("--backend", options.backend,
                 "cpu or cuda; by default a bundle's own, or cpu");
  app.add_option("--arch", options.arch,
                 "What to compile for on cuda; sm_90 by default");
  app.add_option("--steps", options.steps,
                 "How many steps to run; 1 by default");
  app.add_flag(
      "--check", options.check,
      "Compare results, gradients and replicas with a run on one device");
  app.add_option(
      "--inputs", options.inputs,
      "A safetensors file of the arguments; otherwise they come from the seed");
  app.add_option("--outputs", options.outputs,
                 "Where to save what the last step wrote");
  app.add_option("--report", options.report, "Where to write the report");
  return runTool(app, argc, argv, [&] { run(options); });
}
