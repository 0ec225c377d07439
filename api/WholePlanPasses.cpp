#include "WholePlanPasses.h"

#include "distopt/Api/Compiler.h"
#include "distopt/Api/Pipelines.h"
#include "distopt/Passes/Targets/Codegen.h"
#include "distopt/Report/Report.h"
#include "distopt/Support/Units.h"
#include "distopt/Verifier/Verifier.h"
#include "passes/Analysis/Causes.h"
#include "passes/Verify/States.h"

using namespace mlir;

namespace distopt {
namespace {

struct FindAndApplyPlanPass
    : PassWrapper<FindAndApplyPlanPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FindAndApplyPlanPass)

  explicit FindAndApplyPlanPass(std::string path) : path(std::move(path)) {}

  void getDependentDialects(DialectRegistry &registry) const override {
    registerDialects(registry);
  }

  Plan findPlan() {
    Compiler compiler{.plan = Plan::read(path), .progress = printProgress};
    if (!compiler.plan->open)
      return *compiler.plan;
    Source source{.name = "the imported program"};
    llvm::raw_string_ostream stream(source.text);
    getOperation().print(stream, OpPrintingFlags().enableDebugInfo());
    return Plan::parse(compiler.estimate(source).plan, path);
  }

  void runOnOperation() override {
    OpPassManager apply(ModuleOp::getOperationName());
    if (failed(diagnoseErrors(
            getOperation(),
            [&] { apply.addPass(createApplyPlan(findPlan())); })) ||
        failed(runPipeline(apply, getOperation())))
      signalPassFailure();
  }

  std::string path;
};

struct ReportPass : PassWrapper<ReportPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ReportPass)

  ReportPass(std::string path, bool explains)
      : path(std::move(path)), explains(explains) {}

  void getDependentDialects(DialectRegistry &registry) const override {
    registerDialects(registry);
  }

  void explain(const Forecast::Explanation &row) {
    emitRemark(locationOf(row.cause, &getContext()))
        << row.kind << " over " << row.axes << " for " << describe(row.cause)
        << ": " << row.cause.reason << " (" << row.pass << ", stage "
        << row.stage << ": " << row.calls
        << (row.calls == 1 ? " call, " : " calls, ") << inBytes(row.bytes)
        << ", " << inSeconds(row.seconds) << ")";
  }

  void report(ModuleOp lowered) {
    exec::KernelTable kernels;
    Manifest manifest = exportPrograms(lowered, kernels).manifest;
    verifyPrograms(manifest);
    Report figures = Report::of(manifest);
    if (!path.empty())
      figures.save(path);
    if (explains)
      for (const Forecast::Explanation &row : figures.forecast.explanations)
        explain(row);
  }

  /// Lowers a copy of the module, as far as the report needs.
  void runOnOperation() override {
    ModuleOp copy = getOperation().clone();
    getOperation().push_back(copy);
    OpPassManager lowering(ModuleOp::getOperationName());
    buildLoweringPipeline(lowering);
    if (failed(runPipeline(lowering, copy)) ||
        failed(diagnoseErrors(getOperation(), [&] { report(copy); })))
      signalPassFailure();
    copy.erase();
  }

  std::string path;
  bool explains;
};

} // namespace

std::unique_ptr<Pass> createFindAndApplyPlan(const std::string &planFile) {
  if (planFile.empty())
    return createApplyPlan();
  return std::make_unique<FindAndApplyPlanPass>(planFile);
}

std::unique_ptr<Pass> createReport(std::string path, bool explains) {
  return std::make_unique<ReportPass>(std::move(path), explains);
}

} // namespace distopt
