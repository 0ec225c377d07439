#include "distopt/Passes/Targets/Codegen.h"
#include "distopt/Program/Binding.h"
#include "distopt/Report/Report.h"
#include "distopt/Support/Units.h"
#include "distopt/Verifier/Verifier.h"
#include "passes/Analysis/Causes.h"
#include "passes/Analysis/Diagnostics.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace distopt {
namespace {

struct ReportPass : PassWrapper<ReportPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ReportPass)

  ReportPass(std::function<void(OpPassManager &)> lower, std::string path,
             bool explains)
      : lower(std::move(lower)), path(std::move(path)), explains(explains) {}

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<exec::ExecDialect>();
  }

  void explain(const Forecast::Explanation &row) {
    emitRemark(locationOf(row.cause, &getContext()))
        << row.kind << " over " << row.axes << " for " << describe(row.cause)
        << ": " << row.cause.reason << " (" << row.pass << ", stage "
        << row.stage << ": " << row.calls
        << (row.calls == 1 ? " call, " : " calls, ") << inBytes(row.bytes)
        << ", " << inSeconds(row.seconds) << ")";
  }

  LogicalResult report(ModuleOp lowered) {
    exec::KernelTable kernels;
    FailureOr<Bundle> bundle = exportPrograms(lowered, kernels);
    if (failed(bundle))
      return failure();
    requireBound(bundle->manifest);
    verifyPrograms(bundle->manifest);
    Report figures = Report::of(bundle->manifest);
    if (!path.empty())
      figures.save(path);
    if (explains)
      for (const Forecast::Explanation &row : figures.forecast.explanations)
        explain(row);
    return success();
  }

  /// Lowers a copy of the module, as far as the report needs.
  void runOnOperation() override {
    ModuleOp copy = getOperation().clone();
    getOperation().push_back(copy);
    OpPassManager lowering(ModuleOp::getOperationName());
    lower(lowering);
    if (failed(runPipeline(lowering, copy)) ||
        failed(diagnoseErrors(getOperation(), [&] { return report(copy); })))
      signalPassFailure();
    copy.erase();
  }

  std::function<void(OpPassManager &)> lower;
  std::string path;
  bool explains;
};

} // namespace

std::unique_ptr<Pass> createReport(std::function<void(OpPassManager &)> lower,
                                   std::string path, bool explains) {
  return std::make_unique<ReportPass>(std::move(lower), std::move(path),
                                      explains);
}

} // namespace distopt
