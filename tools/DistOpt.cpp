#include "LlvmOptions.h"
#include "distopt/Api/Pipelines.h"
#include "distopt/Dist/Dist.h"
#include "distopt/Support/Error.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace distopt;

namespace {

struct VerifyOutputPass
    : mlir::PassWrapper<VerifyOutputPass, mlir::OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(VerifyOutputPass)

  void runOnOperation() override {
    if (failed(mlir::verify(getOperation())))
      signalPassFailure();
  }
};

} // namespace

/// MLIR's verifier takes longer than most passes, and each of ours checks its
/// own input. So it runs after the last alone, unless `--verify-each` is given.
static mlir::MlirOptMainConfig configuration() {
  auto given = mlir::MlirOptMainConfig::createFromCLOptions();
  if (llvm::cl::getRegisteredOptions().at("verify-each")->getNumOccurrences())
    return given;
  return mlir::MlirOptMainConfig(given)
      .verifyPasses(false)
      .setPassPipelineSetupFn([given](mlir::PassManager &passes) {
        mlir::LogicalResult result = given.setupPassPipeline(passes);
        passes.addPass(std::make_unique<VerifyOutputPass>());
        return result;
      });
}

static void printHelp(llvm::raw_ostream &out) {
  out << R"(Runs distopt's passes on a program
Usage: dist-opt [MODEL.mlir] [PASS...] [OPTION...] [-o OUT.mlir]

Options:
  --mlir-print-ir-after-all  Print the program after each pass
  --mlir-print-debuginfo     Print the ops' source locations
  --no-aliases               Print each sharding and place in full
  --remarks-filter=REGEX     Print the remarks and statistics of those passes
  --mlir-timing              Print each pass's time
  --verify-each              Run MLIR's verifier after each pass
  --help-hidden              List MLIR's and LLVM's other options
  --version

)";
  mlir::printRegisteredPasses();
  out << R"(
Examples:
  dist-opt model.mlir --dist-pipeline="plan=plan.json rank=0" -o rank0.mlir
  dist-opt model.mlir --dist-pipeline="plan=plan.json compile-to=sharded"
  dist-opt annotated.mlir --dist-complete
)";
}

int main(int argc, char **argv) {
  llvm::InitLLVM llvmScope(argc, argv);
  mlir::DialectRegistry registry;
  registerDialects(registry);
  registerPassesAndPipelines();
  static llvm::cl::opt<bool> noAliases(
      "no-aliases", llvm::cl::desc("Print each sharding and place in full"));
  registry.addExtension(+[](mlir::MLIRContext *, dist::DistDialect *dialect) {
    dialect->printsAliases = !noAliases;
  });
  if (answersHelp(argc, argv, printHelp))
    return 0;
  auto [input, output] = mlir::registerAndParseCLIOptions(
      argc, argv, "Runs distopt's passes on a program\n", registry);

  // MLIR's own driver would truncate the output before it knows the result.
  try {
    Source source = Source::read(input == "-" ? "/dev/stdin" : input);
    std::string result;
    llvm::raw_string_ostream stream(result);
    if (failed(mlir::MlirOptMain(
            stream, llvm::MemoryBuffer::getMemBuffer(source.text, input),
            registry, configuration())))
      return 1;
    if (output == "-")
      llvm::outs() << result;
    else
      writeFile(output, result);
  } catch (const std::exception &error) {
    llvm::errs() << error.what() << "\n";
    return 1;
  }
}
