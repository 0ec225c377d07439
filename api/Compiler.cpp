#include "distopt/Api/Compiler.h"

#include "ParsedProgram.h"
#include "distopt/Api/Pipelines.h"
#include "distopt/Passes/Passes.h"
#include "distopt/Passes/Strategies/Profile.h"
#include "distopt/Passes/Targets/Codegen.h"
#include "distopt/Program/TensorNames.h"
#include "distopt/Runtime/Session/Checker.h"
#include "distopt/Search/Search.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"
#include "distopt/Verifier/Verifier.h"
#include "passes/Analysis/Locality.h"
#include "passes/Targets/Export/TensorOrder.h"
#include "passes/Verify/States.h"

#include "mlir/IR/Verifier.h"

#include <iostream>

using namespace mlir;

namespace distopt {

std::string_view version() { return DISTOPT_VERSION; }

void printProgress(const std::string &line) {
  std::cerr << concat("auto: ", line, "\n");
}

/// The passes that follow the import.
static void buildPipeline(OpPassManager &passes, const Compiler &compiler,
                          ModuleOp imported) {
  // To be compared op by op, both sides must start from the same step.
  bool stripsFirst =
      compiler.onOneDevice && !compiler.probesOps && !hasLocalRegions(imported);
  passes.addPass(createSpecializeTo(compiler.shapes));
  if (stripsFirst)
    passes.addPass(createStrip());
  const std::optional<Plan> &plan = compiler.plan;
  buildStepPipeline(
      passes,
      plan ? createApplyPlan(stripsFirst ? plan->onOneDevice() : *plan)
           : createApplyPlan(),
      compiler.keepGradients);
  if (compiler.probesOps)
    passes.addPass(createNumberOps());
  if (compiler.onOneDevice && !stripsFirst)
    passes.addPass(createStrip());
  buildDistributionPipeline(passes, compiler.probesOps);
  buildLoweringPipeline(passes, compiler.target);
}

/// The names that `@main`'s arguments have in a bundle.
static std::vector<std::string> argumentNames(ModuleOp imported) {
  std::vector<std::string> names;
  if (auto main = imported.lookupSymbol<func::FuncOp>("main"))
    for (unsigned number = 0; number < main.getNumArguments(); ++number) {
      auto name = main.getArgAttrOfType<StringAttr>(number, dist::kName);
      names.push_back(name ? name.str() : concat("arg", number));
    }
  return names;
}

/// The programs, with no code for their kernels yet.
static Bundle lower(ParsedProgram &program, const Compiler &compiler,
                    exec::KernelTable &kernels) {
  std::vector<std::string> arguments = argumentNames(program.module());
  program.run([&](OpPassManager &passes) {
    buildPipeline(passes, compiler, program.module());
  });
  program.require(verify(program.module()));
  Bundle bundle = exportPrograms(program.module(), kernels);
  orderTensors(bundle.manifest, arguments);
  bundle.manifest.target = compiler.target;
  bundle.manifest.arch = compiler.arch;
  return bundle;
}

static Manifest programsOf(const Source &source, const Compiler &compiler,
                           bool warns) {
  ParsedProgram program(source);
  exec::KernelTable kernels;
  Manifest manifest = lower(program, compiler, kernels).manifest;
  if (warns)
    llvm::errs() << program.warnings();
  return manifest;
}

static ModelProfile profileOf(const Source &source, const Compiler &compiler) {
  ParsedProgram program(source);
  program.run([&](OpPassManager &passes) {
    passes.addPass(createSpecializeTo(compiler.shapes));
  });
  FailureOr<func::FuncOp> entry = requireEntry(program.module(), State::Valid);
  program.require(entry);
  return profileModel(*entry, settingsOf(*compiler.plan));
}

static void requireKnown(const std::string &target) {
  if (target != "cpu" && target != "cuda")
    throw Error(inQuotes(target), " is not a back end that this version has",
                suggest(target, {"cpu", "cuda"}));
}

Manifest Compiler::estimate(const Source &source) const {
  requireKnown(target);
  if (!plan || !plan->open)
    return programsOf(source, *this, /*warns=*/true);
  auto compileUnder = [&](const Plan &candidate) {
    Compiler closed{
        .plan = candidate, .target = target, .arch = arch, .shapes = shapes};
    return programsOf(source, closed, /*warns=*/false);
  };
  return SearchProblem{plan->cluster.value_or(Cluster::forTarget(target, arch)),
                       profileOf(source, *this), compileUnder, progress}
      .run(*plan);
}

Bundle Compiler::compile(const Source &source) const {
  requireKnown(target);
  if (plan && plan->open) {
    Manifest found = estimate(source);
    Compiler closed = *this;
    closed.plan = Plan::parse(found.plan, plan->source);
    Bundle bundle = closed.compile(source);
    bundle.manifest.runnersUp = found.runnersUp;
    return bundle;
  }
  ParsedProgram program(source);
  exec::KernelTable kernels;
  Bundle bundle = lower(program, *this, kernels);
  llvm::errs() << program.warnings();
  verifyPrograms(bundle.manifest);
  bundle.files[Bundle::kSourceFile] = source.text;
  if (target == "cuda")
    compileForCuda(kernels.kernels(), bundle, arch);
  else
    compileForCpu(kernels.kernels(), bundle, toBeSaved);
  return bundle;
}

std::optional<std::string>
Compiler::findFirstDifference(const Source &source,
                              const HostTensors &start) const {
  Compiler probing = *this;
  probing.probesOps = true;
  Session subject(probing.compile(source), target);
  probing.onOneDevice = true;
  probing.target = "cpu";
  Session reference(probing.compile(source), "cpu");
  // The step that is being repeated has gone ahead.
  subject.waivesChecks = true;
  for (const auto &[name, value] : start)
    subject.write(subject.tensor(name), value.data);
  try {
    Checker(subject, reference).step();
  } catch (const Mismatch &mismatch) {
    if (mismatch.tensor.starts_with(kProbePrefix))
      return mismatch.what();
  }
  return std::nullopt;
}

} // namespace distopt
