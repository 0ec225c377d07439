#include "distopt/Api/Compiler.h"
#include "distopt/Api/Pipelines.h"
#include "distopt/Support/Error.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace distopt;

int main(int argc, char **argv) {
  llvm::InitLLVM llvmScope(argc, argv);
  mlir::DialectRegistry registry;
  registerDialects(registry);
  registerPassesAndPipelines();
  llvm::cl::SetVersionPrinter(
      [](llvm::raw_ostream &out) { out << version() << "\n"; });
  auto [input, output] = mlir::registerAndParseCLIOptions(
      argc, argv, "Runs distopt's passes on a program\n", registry);

  // MLIR's own driver would truncate the output before it knows the result.
  try {
    Source source = Source::read(input == "-" ? "/dev/stdin" : input);
    std::string result;
    llvm::raw_string_ostream stream(result);
    if (failed(mlir::MlirOptMain(
            stream, llvm::MemoryBuffer::getMemBuffer(source.text, input),
            registry, mlir::MlirOptMainConfig::createFromCLOptions())))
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
