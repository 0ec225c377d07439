#include "Compilation.h"

#include "distopt/Api/Compiler.h"
#include "distopt/Runtime/Session/Checker.h"
#include "tools/CommandLine.h"
#include "tools/ShapeOption.h"

#include <iomanip>

namespace distopt {
namespace {

class OneDeviceCheck final : public Check {
public:
  OneDeviceCheck(Session &session, const std::string &model)
      : ranks(session.manifest().mesh.numRanks()),
        compiler(compilerOf(session.manifest())),
        source{session.executable().bundle().file(Bundle::kSourceFile),
               std::filesystem::is_directory(model)
                   ? (Path(model) / Bundle::kSourceFile).string()
                   : model},
        reference(compileForOneDevice(), "cpu", {.watchesSignals = true}),
        checker(session, reference) {}

  void step() override {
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

  std::string summary() const override {
    std::string lines =
        concat("check: ", ranks, ranks == 1 ? " rank equals" : " ranks equal",
               " one device in all ", checker.tensorsCompared(),
               " tensors of every step, to within ", std::setprecision(2),
               checker.largestError(), " of each tensor's magnitude\n");
    if (checker.notFinite() > 0)
      lines += concat("check: ", checker.notFinite(),
                      " elements were infinite or NaN, on one device too\n");
    return lines;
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

  int64_t ranks;
  Compiler compiler;
  Source source;
  Session reference;
  Checker checker;
};

} // namespace

Bundle compileModel(const RunOptions &options, const TensorViews &inputs) {
  Compiler compiler{.plan = readPlan(options.plan),
                    .keepGradients = options.check,
                    .shapes = readShapes(options.shapes)};
  for (const auto &[name, tensor] : inputs)
    compiler.shapes.try_emplace(name, tensor.shape);
  if (!options.backend.empty())
    compiler.target = targetOf(options.backend);
  if (options.backend.empty() || jobOf(options.backend).process() == 0)
    compiler.progress = printProgress;
  if (!options.arch.empty()) {
    compiler.arch = options.arch;
    warnOfUnusedArch(compiler.target);
  }
  Bundle bundle = compiler.compile(Source::read(options.model));
  requireShapesTaken(options.shapes, bundle.manifest);
  return bundle;
}

std::unique_ptr<Check> startCheck(Session &session, const RunOptions &options) {
  if (session.executable().bundle().file(Bundle::kSourceFile).empty())
    throw errorIn(options.model,
                  "this bundle was resumed from a phase, so it has no "
                  "single-device program to check against; use --expect");
  return std::make_unique<OneDeviceCheck>(session, options.model);
}

} // namespace distopt
