#include "distopt/Api/Pipelines.h"

#include "WholePlanPasses.h"
#include "distopt/Linalg/Host.h"
#include "distopt/Passes/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace distopt {

void registerDialects(DialectRegistry &registry) {
  registry.insert<dist::DistDialect, nn::NNDialect, exec::ExecDialect,
                  func::FuncDialect, arith::ArithDialect, math::MathDialect,
                  memref::MemRefDialect, linalg::LinalgDialect>();
  registerForeignDialects(registry);
  registerLinalgAsHost(registry);
  registerLowerings(registry);
}

void buildImportPipeline(OpPassManager &passes) {
  passes.addPass(createImportStablehlo());
  passes.addPass(createImportLinalg());
  passes.addPass(createExpandFormulas());
}

void buildStepPipeline(OpPassManager &passes, std::unique_ptr<Pass> applyPlan,
                       bool keepGradients) {
  passes.addPass(std::move(applyPlan));
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createAutodiff({.onlyWithOptimizer = true}));
  passes.addPass(createOptimizer({.keepGradients = keepGradients}));
  passes.addPass(createDecompose());
  passes.addPass(createGuardUpdates());
  passes.addPass(createMixPrecision());
  passes.addPass(createCanonicalizerPass());
}

void buildDistributionPipeline(OpPassManager &passes, bool probe) {
  passes.addPass(createUnifyMeshes());
  // Only now do places keep CSE from merging ops of different chunks.
  passes.addPass(createTagChunks());
  passes.addPass(createCSEPass());
  passes.addPass(createComplete());
  passes.addPass(createSelectImpl());
  if (probe)
    passes.addPass(createProbe());
  passes.addPass(createInsertReshard());
  passes.addPass(createLowerReshard());
  passes.addPass(createOutline());
  passes.addPass(createScheduleTasks());
  passes.addPass(createOptimizeComm());
  passes.addPass(createPartition());
  passes.addPass(createPrune());
  passes.addPass(createCSEPass());
  passes.addPass(createRefuseConflicts());
}

void buildLoweringPipeline(OpPassManager &passes, std::string_view target) {
  // Until here, a host's ops need no lowering of ours.
  passes.addPass(createVerify({.state = "local"}));
  if (target == "cuda")
    passes.addPass(createLegalizeForNccl());
  passes.addPass(createRematerialize());
  passes.addPass(createBlockAttention());
  passes.addPass(createFuse());
  passes.addPass(createToLinalg());
  passes.addPass(createAssignStreams());
  passes.addPass(createPlanBuffers());
}

namespace {

struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<std::string> plan{*this, "plan",
                           llvm::cl::desc("The plan's JSON file")};
  Option<int64_t> rank{*this, "rank",
                       llvm::cl::desc("Keep only this rank's program"),
                       llvm::cl::init(-1)};
  Option<std::string> report{*this, "report",
                             llvm::cl::desc("Where to write the report")};
  Option<bool> explain{
      *this, "explain",
      llvm::cl::desc(
          "Say in remarks why each collective is there, and what it costs")};
};

} // namespace

void registerPassesAndPipelines() {
  registerDistOptPasses();
  registerCanonicalizerPass();
  registerCSEPass();
  PassPipelineRegistration<>(
      "exec-pipeline",
      "Everything from ranks' programs to planned buffers, for the CPU",
      [](OpPassManager &passes) { buildLoweringPipeline(passes, "cpu"); });
  PassPipelineRegistration<PipelineOptions>(
      "dist-pipeline",
      "Everything from a model to its ranks' programs, before kernels",
      [](OpPassManager &passes, const PipelineOptions &options) {
        buildImportPipeline(passes);
        buildStepPipeline(passes, createFindAndApplyPlan(options.plan));
        buildDistributionPipeline(passes);
        if (!options.report.empty() || options.explain)
          passes.addPass(createReport(options.report, options.explain));
        if (options.rank != -1)
          passes.addPass(createPrune({.rank = options.rank}));
      });
}

} // namespace distopt
