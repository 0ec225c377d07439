#include "distopt/Api/Compiler.h"

#include "distopt/Api/Pipelines.h"
#include "distopt/Passes/Codegen.h"
#include "distopt/Passes/Passes.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;

namespace distopt {

std::string_view version() { return DISTOPT_VERSION; }

Source Source::read(const Path &path) {
  StringRef mark = "\xef\xbb\xbf";
  std::string text = readFile(path);
  return {text.erase(0, text.starts_with(mark) ? mark.size() : 0), path};
}

static void eraseAnnotations(ModuleOp module) {
  module->removeAttr(dist::kMesh);
  module.walk([](Operation *op) {
    for (StringRef name :
         {dist::kSharding, dist::kPlace, dist::kNeeds, dist::kImpl})
      op->removeDiscardableAttr(name);
    if (auto function = dyn_cast<func::FuncOp>(op)) {
      for (StringRef name : {dist::kSharding, dist::kStages}) {
        auto key = StringAttr::get(op->getContext(), name);
        for (unsigned i = 0; i < function.getNumArguments(); ++i)
          function.removeArgAttr(i, key);
        for (unsigned i = 0; i < function.getNumResults(); ++i)
          function.removeResultAttr(i, key);
      }
    } else if (op->hasTrait<dist::Relayout>()) {
      op->getResult(0).replaceAllUsesWith(op->getOperand(0));
      op->erase();
    }
  });
}

Bundle Compiler::compile(const Source &source) const {
  if (target != "cpu" && target != "cuda")
    throw Error(inQuotes(target), " is not a back end that this version has",
                suggest(target, {"cpu", "cuda"}));
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBuffer(source.text, source.name), {});
  std::string diagnostics;
  llvm::raw_string_ostream stream(diagnostics);
  SourceMgrDiagnosticHandler handler(sources, &context, stream);
  // An error about a whole file, such as the plan, has no line to show.
  ScopedDiagnosticHandler wholeFiles(&context, [&](Diagnostic &diagnostic) {
    auto place = dyn_cast<FileLineColLoc>(diagnostic.getLocation());
    if (!place || place.getLine() != 0)
      return failure();
    stream << errorIn(place.getFilename().str(), diagnostic.str()).what()
           << "\n";
    return success();
  });

  PassManager passes(&context);
  passes.enableVerifier(false);
  buildDistributionPipeline(
      passes,
      plan ? createApplyPlan(onOneDevice ? plan->onOneDevice() : *plan)
           : createApplyPlan(),
      keepGradients);
  buildLoweringPipeline(passes);
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, &context);
  if (module &&
      ((*module)->hasAttr(dist::kPlan) || !module->getOps<ModuleOp>().empty()))
    throw errorIn(
        source.name,
        "this program is partly compiled already; give the model itself");
  if (module && onOneDevice) {
    PassManager import(&context);
    import.addPass(createImportStablehlo());
    if (succeeded(import.run(*module)))
      eraseAnnotations(*module);
  }
  if (!module || failed(passes.run(*module)) || failed(verify(*module)))
    throw Error(StringRef(diagnostics).rtrim().str());
  llvm::errs() << diagnostics;

  exec::KernelTable kernels;
  Bundle bundle = exportPrograms(*module, kernels);
  bundle.files[Bundle::kSourceFile] = source.text;
  if (target == "cuda")
    compileForCuda(kernels.kernels(), bundle, arch);
  else
    compileForCpu(kernels.kernels(), bundle, toBeSaved);
  return bundle;
}

} // namespace distopt
