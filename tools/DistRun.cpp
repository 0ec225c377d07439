#include "CommandLine.h"
#include "distopt/Runtime/Checker.h"
#include "distopt/Runtime/TensorFiles.h"
#include "distopt/Schedule/Playback.h"
#include "distopt/Support/Error.h"

#include <chrono>
#include <iomanip>

using namespace distopt;

namespace {

struct Options {
  std::string model, plan, backend, arch, inputs, outputs, report, trace;
  std::vector<std::string> shapes;
  int64_t steps = 1;
  bool check = false, timeline = false;
};

Bundle loadOrCompile(const Options &options, const HostTensors &inputs) {
  if (std::filesystem::is_directory(options.model)) {
    if (!options.plan.empty() || !options.arch.empty() ||
        !options.shapes.empty())
      throw errorIn(
          options.model,
          "a bundle is compiled already; leave out --plan, --arch and --shape");
    return Bundle::load(options.model);
  }
  Compiler compiler{.plan = readPlan(options.plan),
                    .keepGradients = options.check,
                    .shapes = readShapes(options.shapes)};
  for (const auto &[name, tensor] : inputs)
    compiler.shapes.try_emplace(name, tensor.shape);
  if (!options.backend.empty())
    compiler.target = options.backend;
  if (!options.arch.empty())
    compiler.arch = options.arch;
  return compiler.compile(Source::read(options.model));
}

/// Steps a session beside its program on one device.
class Check {
public:
  Check(Session &session, const std::string &model)
      : compiler(compilerOf(session.manifest())),
        source{session.bundle().file(Bundle::kSourceFile),
               std::filesystem::is_directory(model)
                   ? (Path(model) / Bundle::kSourceFile).string()
                   : model},
        reference(compileForOneDevice(), "cpu"), checker(session, reference) {}

  void step() {
    try {
      checker.step();
    } catch (const Mismatch &mismatch) {
      std::optional<std::string> first =
          compiler.findFirstDifference(source, checker.start());
      throw Error(
          mismatch.what(), "\nnote: ",
          first ? "it begins where " + *first
                : "compiled again from its source, no op of the model differs");
    }
  }

  void print(int64_t ranks) const {
    std::cout << "check: " << ranks
              << (ranks == 1 ? " rank equals" : " ranks equal")
              << " one device in all " << checker.tensorsCompared()
              << " tensors of every step, to within " << std::setprecision(2)
              << checker.largestError() << " of each tensor's magnitude\n";
    if (checker.notFinite() > 0)
      std::cout << "check: " << checker.notFinite()
                << " elements were infinite or NaN, on one device too\n";
  }

private:
  static Compiler compilerOf(const Manifest &manifest) {
    Compiler compiler{.target = manifest.target, .keepGradients = true};
    if (manifest.target == "cuda")
      compiler.arch = manifest.arch;
    if (manifest.plan != "null")
      compiler.plan = Plan::parse(manifest.plan, Bundle::kManifestFile);
    for (const TensorInfo &tensor : manifest.tensors)
      compiler.shapes[tensor.name] = tensor.layout.shape();
    return compiler;
  }

  Bundle compileForOneDevice() const {
    Compiler plain = compiler;
    plain.target = "cpu";
    plain.onOneDevice = true;
    return plain.compile(source);
  }

  Compiler compiler;
  Source source;
  Session reference;
  Checker checker;
};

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
  for (const std::string &path : {options.outputs, options.trace})
    if (!path.empty())
      requireWritableFile(path);
  if (!options.report.empty())
    Report::requireWritable(options.report);
  HostTensors inputs;
  if (!options.inputs.empty())
    inputs = parseSafetensors(readFile(options.inputs), options.inputs);
  Bundle bundle = loadOrCompile(options, inputs);
  std::string backend =
      options.backend.empty() ? bundle.manifest.target : options.backend;
  Session session(std::move(bundle), backend);
  if (!options.inputs.empty())
    loadInputs(session, std::exchange(inputs, {}), options.inputs);

  std::optional<Check> check;
  if (options.check)
    check.emplace(session, options.model);
  if (options.timeline)
    std::cout << draw(session.manifest().schedule);
  if (!options.trace.empty())
    session.startTrace();
  Progress progress(options.steps);
  for (int64_t step = 1; step <= options.steps; ++step) {
    check ? check->step() : session.step();
    progress.note(step, session);
  }
  if (check)
    check->print(session.manifest().mesh.numRanks());

  if (!options.outputs.empty())
    saveOutputs(session, options.outputs);
  if (!options.report.empty())
    session.report().save(options.report);
  if (!options.trace.empty())
    writeFile(options.trace, session.takeTrace());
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
  addShapeOption(app, options.shapes);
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
  app.add_option("--trace", options.trace,
                 "Where to write all steps as Chrome's trace events");
  app.add_flag("--timeline", options.timeline, "Draw the pipeline's schedule");
  return runTool(app, argc, argv, [&] { run(options); });
}
