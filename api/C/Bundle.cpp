#include "Handles.h"

#include "distopt/Runtime/Job/SignalWatch.h"
#include "distopt/Support/Json.h"
#include "distopt/Support/NamedShape.h"
#include "distopt/Verifier/Verifier.h"

using namespace distopt;

Source distopt::sourceOf(const char *program, const char *name) {
  return Source::of(given(program, "program"), name ? name : "program");
}

static std::map<std::string, Shape> readShapes(const char *const *texts,
                                               size_t count) {
  std::map<std::string, Shape> shapes;
  for (size_t i = 0; i < count; ++i)
    shapes.insert(parseNamedShape(given(given(texts, "shapes")[i], "shapes")));
  return shapes;
}

Compiler distopt::compilerFor(const char *plan, const char *planName,
                              const DistOptCompileOptions &options) {
  Compiler compiler{.toBeSaved = options.toBeSaved != 0};
  if (options.target)
    compiler.target = targetOf(options.target);
  if (options.arch)
    compiler.arch = options.arch;
  compiler.shapes = readShapes(options.shapes, options.numShapes);
  if (plan)
    compiler.plan = Plan::parse(plan, planName ? planName : "plan");
  auto watch = options.watchesSignals && compiler.plan && compiler.plan->open
                   ? std::make_shared<SignalWatch>()
                   : nullptr;
  compiler.progress = [showsProgress = options.showsProgress,
                       watch](const std::string &line) {
    if (showsProgress)
      printProgress(line);
    if (std::optional<std::string> signal =
            watch ? SignalWatch::take() : std::nullopt)
      throw Error("the search was stopped by ", *signal);
  };
  return compiler;
}

DistOptError *distoptPlanRead(const char *path, const char **json) {
  thread_local std::string text;
  return guarded([&] {
    text = toText(readJson(given(path, "path"), limits::kSettingsBytes));
    *given(json, "json") = text.c_str();
  });
}

DistOptError *distoptCompile(const char *program, const char *programName,
                             const char *plan, const char *planName,
                             const DistOptCompileOptions *options,
                             DistOptBundle **bundle) {
  return guarded([&] {
    given(bundle, "bundle");
    Compiler compiler =
        compilerFor(plan, planName, readSized(options, "options"));
    *bundle =
        new DistOptBundle{compiler.compile(sourceOf(program, programName)),
                          compiler.toBeSaved || compiler.target == "cuda"};
  });
}

DistOptError *distoptBundleBind(const DistOptBundle *bundle,
                                const char *const *shapes, size_t numShapes,
                                DistOptBundle **bound) {
  return guarded([&] {
    const Bundle &source = given(bundle, "bundle")->bundle;
    given(bound, "bound");

    *bound =
        new DistOptBundle{bindToShapes(source, readShapes(shapes, numShapes)),
                          bundle->canBeSaved};
  });
}

DistOptError *distoptBundleSave(const DistOptBundle *bundle,
                                const char *folder) {
  return guarded([&] {
    if (!given(bundle, "bundle")->canBeSaved)
      throw Error("the bundle's kernels are in this process alone; compile it "
                  "with the option `toBeSaved`");
    bundle->bundle.save(given(folder, "folder"));
  });
}

DistOptError *distoptBundleLoad(const char *folder, DistOptBundle **bundle) {
  return guarded([&] {
    given(bundle, "bundle");
    *bundle = new DistOptBundle{Bundle::load(given(folder, "folder"))};
  });
}

int64_t distoptBundleNumRanks(const DistOptBundle *bundle) {
  return bundle ? bundle->bundle.manifest.mesh.numRanks() : 0;
}

void distoptBundleDestroy(DistOptBundle *bundle) { delete bundle; }
