#include "distopt/Api/Compiler.h"
#include "distopt/Program/Binding.h"

#include "ParsedProgram.h"
#include "distopt/Api/Pipelines.h"
#include "distopt/Passes/Passes.h"
#include "distopt/Passes/Strategies/Profile.h"
#include "distopt/Passes/Targets/Codegen.h"
#include "distopt/Program/TensorNames.h"
#include "distopt/Runtime/Backends/Cuda/FirstGpu.h"
#include "distopt/Runtime/Session/Checker.h"
#include "distopt/Search/Search.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/SharedLibrary.h"
#include "distopt/Support/Spelling.h"
#include "distopt/Verifier/Verifier.h"
#include "passes/Analysis/Locality.h"
#include "passes/Analysis/NamedSizes.h"
#include "passes/Analysis/PlaceholderSizes.h"
#include "passes/Import/Stablehlo/ImportStablehlo.h"
#include "passes/Verify/States.h"

#include "mlir/IR/Verifier.h"

#include <iostream>

using namespace mlir;

namespace distopt {

std::string_view version() { return DISTOPT_VERSION; }

void printProgress(const std::string &line) {
  std::cerr << concat("auto: ", line, "\n");
}

static PhasedPipeline pipelineOf(const Compiler &compiler, bool stripsFirst) {
  auto applyPlan = [&compiler, stripsFirst](OpPassManager &passes) {
    const std::optional<Plan> &plan = compiler.plan;
    passes.addPass(createSpecializeTo(compiler.shapes));
    if (stripsFirst)
      passes.addPass(createStrip());
    buildRaisingPipeline(passes);
    passes.addPass(
        plan ? createApplyPlan(stripsFirst ? plan->onOneDevice() : *plan)
             : createApplyPlan());
  };
  auto afterStep = [&compiler, stripsFirst](OpPassManager &passes) {
    if (compiler.probesOps)
      passes.addPass(createNumberOps());
    if (compiler.onOneDevice && !stripsFirst)
      passes.addPass(createStrip());
  };
  return {applyPlan,          afterStep,       compiler.keepGradients,
          compiler.probesOps, compiler.target, compiler.arch};
}

/// Runs the phases from the compiler's first up to `last`.
static void runPhases(ParsedProgram &program, const Compiler &compiler,
                      CompilePhase last) {
  ModuleOp module = program.module();
  if (compiler.from == CompilePhase::Source &&
      !module->hasAttr(dist::kCompiledTo) &&
      (module->hasAttr(dist::kPlan) || !module.getOps<ModuleOp>().empty()))
    throw errorIn(
        program.name(),
        "this program is partly compiled already; give the model itself");
  program.enableRemarks(compiler.remarks, compiler.statistics);
  program.require([&] { return fixSymbols(module, compiler.fixedSymbols); });

  CompilePhase imported = std::max(compiler.from, CompilePhase::Imported);
  program.run([&](OpPassManager &passes) {
    PhasedPipeline{.target = compiler.target}.resume(passes, compiler.from);
    if (compiler.from == CompilePhase::Source && hasDynamicDims(module))
      passes.addPass(createImportStablehloFor(compiler.shapes));
    PhasedPipeline().build(passes, compiler.from, imported);
  });
  // To be compared op by op, both sides must start from the same step.
  bool stripsFirst =
      compiler.onOneDevice && !compiler.probesOps && !hasLocalRegions(module);
  program.run([&](OpPassManager &passes) {
    pipelineOf(compiler, stripsFirst).build(passes, imported, last);
  });
  if (last > CompilePhase::Imported)
    program.require([&] { return verify(module); });
}

/// The programs, with no code for their kernels yet.
static Bundle lower(ParsedProgram &program, const Compiler &compiler,
                    exec::KernelTable &kernels) {
  runPhases(program, compiler, CompilePhase::Exec);
  FailureOr<Bundle> bundle;
  program.require([&] {
    return failure(failed(requirePrograms(program.module(), /*pruned=*/true)) ||
                   failed(bundle = exportPrograms(program.module(), kernels)));
  });
  bundle->manifest.target = compiler.target;
  bundle->manifest.arch = compiler.arch;
  return std::move(*bundle);
}

/// Returns what `build` makes of the source. What cannot be done for all values
/// of a symbol is done for the example's.
static Bundle
withMostSymbols(const Source &source, Compiler compiler,
                function_ref<Bundle(ParsedProgram &, const Compiler &)> build) {
  for (std::string whyStatic;;) {
    ParsedProgram program(source);
    SymbolValues example = dist::getExample(program.module());
    auto fixesAny = [&](const std::set<std::string> &symbols) {
      size_t before = compiler.fixedSymbols.size();
      for (const std::string &name : symbols)
        // A symbol such as `rows.over2` is made from one of the source's.
        for (const auto &[own, value] : example)
          if (compiler.from == CompilePhase::Source &&
              (name == own || name.starts_with(own + ".over")))
            compiler.fixedSymbols.emplace(own, value);
      return compiler.fixedSymbols.size() > before;
    };
    try {
      Bundle bundle = build(program, compiler);
      bundle.manifest.whyStatic = whyStatic;
      return bundle;
    } catch (const Error &error) {
      const auto *aboutSizes = dynamic_cast<const SizeError *>(&error);
      // Any other failure is tried on numbers too, of which more is proved.
      auto all = std::views::keys(example);
      if (!fixesAny(aboutSizes ? aboutSizes->symbols
                               : symbolsThatMustBeStatic(program.module())) &&
          (!compiler.shapes.empty() || !fixesAny({all.begin(), all.end()})))
        throw;
      if (whyStatic.empty())
        whyStatic = StringRef(error.what()).split('\n').first;
    }
  }
}

/// Returns the programs that `compile` would give, bound to the example.
static Manifest programsOf(const Source &source, const Compiler &compiler,
                           bool warns) {
  auto build = [warns](ParsedProgram &program, const Compiler &fixed) {
    bool hasExample = hasNamedSizes(program.module());
    exec::KernelTable kernels;
    Bundle bundle = lower(program, fixed, kernels);
    if (Manifest &manifest = bundle.manifest; hasExample)
      manifest = bindSizes(manifest, manifest.named.example);
    requireBound(bundle.manifest);
    if (warns)
      llvm::errs() << program.warnings();
    return bundle;
  };
  return withMostSymbols(source, compiler, build).manifest;
}

static ModelProfile profileOf(const Source &source, const Compiler &compiler) {
  ParsedProgram program(source);
  Compiler atExample{.shapes = compiler.shapes,
                     .fixedSymbols = compiler.fixedSymbols,
                     .from = compiler.from};
  if (compiler.shapes.empty() && compiler.from == CompilePhase::Source)
    atExample.fixedSymbols.merge(dist::getExample(program.module()));
  runPhases(program, atExample, CompilePhase::Imported);
  program.run([&](OpPassManager &passes) {
    passes.addPass(createSpecializeTo(compiler.shapes));
    passes.addPass(createRaiseExperts());
  });
  FailureOr<ModelProfile> profile;
  program.require([&] {
    FailureOr<func::FuncOp> entry =
        requireEntry(program.module(), State::Valid);
    return failure(
        failed(entry) ||
        failed(profile = profileModel(*entry, settingsOf(*compiler.plan))));
  });
  return std::move(*profile);
}

/// The same compiler under the plan that a search has found.
static Compiler closedUnder(const Manifest &found, Compiler compiler) {
  compiler.plan = Plan::parse(found.plan, compiler.plan->source);
  return compiler;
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
    Compiler closed{.plan = candidate,
                    .target = target,
                    .arch = arch,
                    .shapes = shapes,
                    .fixedSymbols = fixedSymbols,
                    .from = from};
    return programsOf(source, closed, /*warns=*/false);
  };
  return SearchProblem{plan->cluster.value_or(Cluster::forTarget(target, arch)),
                       profileOf(source, *this), compileUnder, progress}
      .run(*plan);
}

std::string Compiler::compileTo(CompilePhase last, const Source &source) const {
  requireKnown(target);
  requirePhaseOrder(from, last, plan.has_value(), !shapes.empty());
  if (plan && plan->open)
    return closedUnder(estimate(source), *this).compileTo(last, source);
  ParsedProgram program(source);
  runPhases(program, *this, last);
  program.run([&](OpPassManager &passes) {
    PhasedPipeline{.target = target}.noteEnd(passes, last);
  });
  llvm::errs() << program.warnings();
  // Locations hold the reasons that a report gives for each collective.
  std::string text;
  llvm::raw_string_ostream stream(text);
  program.module().print(stream,
                         OpPrintingFlags().enableDebugInfo().assumeVerified());
  return text + "\n";
}

static Compiler forThisMachine(Compiler compiler) {
  compiler.arch = "sm_90";
  SharedLibrary::plugin("cuda").get<decltype(distoptFindArch)>(
      "distoptFindArch")(compiler.arch);
  return compiler;
}

/// Binds a bundle to its example, and verifies it there. `bindToShapes`
/// verifies each later binding.
static void verifyExample(const Manifest &manifest) {
  verifyPrograms(bindSizes(manifest, manifest.named.example));
}

static Bundle compileProgram(ParsedProgram &program, const Compiler &compiler) {
  bool hasExample = hasNamedSizes(program.module());
  exec::KernelTable kernels;
  Bundle bundle = lower(program, compiler, kernels);
  if (bundle.manifest.named.empty())
    verifyPrograms(bundle.manifest);
  program.require([&] {
    return compiler.target == "cuda"
               ? compileForCuda(program.module(), kernels.kernels(), bundle,
                                compiler.arch)
               : compileForCpu(program.module(), kernels.kernels(), bundle,
                               compiler.toBeSaved);
  });
  if (hasExample && !bundle.manifest.named.empty())
    verifyExample(bundle.manifest);
  llvm::errs() << program.warnings();
  return bundle;
}

Bundle Compiler::compile(const Source &source) const {
  requireKnown(target);
  if (target == "cuda" && arch.empty())
    return forThisMachine(*this).compile(source);
  requirePhaseOrder(from, CompilePhase::Exec, plan.has_value(),
                    !shapes.empty());
  if (plan && plan->open) {
    Manifest found = estimate(source);
    Bundle bundle = closedUnder(found, *this).compile(source);
    bundle.manifest.runnersUp = found.runnersUp;
    return bundle;
  }
  Bundle bundle = withMostSymbols(source, *this, compileProgram);
  bundle.files[Bundle::kSourceFile] =
      from == CompilePhase::Source ? source.text : "";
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
