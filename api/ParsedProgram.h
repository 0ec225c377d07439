#ifndef DISTOPT_API_PARSEDPROGRAM_H
#define DISTOPT_API_PARSEDPROGRAM_H

#include "distopt/Api/Compiler.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/SourceMgr.h"

namespace distopt {

/// A source, parsed in a context of its own. Failures throw an
/// `Error` with the diagnostics.
class ParsedProgram {
public:
  explicit ParsedProgram(const Source &source);

  /// Runs the passes that `build` adds.
  void run(llvm::function_ref<void(mlir::OpPassManager &)> build);
  void require(llvm::function_ref<mlir::LogicalResult()> work) const;
  /// See `Compiler::remarks`.
  void enableRemarks(const std::string &remarks, const std::string &statistics);

  std::string name() const;

  mlir::ModuleOp module() const { return *parsed; }
  /// All diagnostics so far.
  const std::string &warnings() const { return diagnostics; }

private:
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  llvm::SourceMgr sources;
  std::string diagnostics;
  llvm::raw_string_ostream stream{diagnostics};
  mlir::SourceMgrDiagnosticHandler handler{sources, &context, stream};
  mlir::ScopedDiagnosticHandler wholeFiles;
  mlir::OwningOpRef<mlir::ModuleOp> parsed;
};

} // namespace distopt

#endif // DISTOPT_API_PARSEDPROGRAM_H
