#include "distopt/Api/Pipelines.h"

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

void buildRaisingPipeline(OpPassManager &passes) {
  passes.addPass(createRaiseExperts());
  passes.addPass(createRaiseAttention());
  passes.addPass(createSliceBeforeHead());
}

static void buildTraining(OpPassManager &passes, bool keepGradients) {
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createAutodiff({.onlyWithOptimizer = true}));
  passes.addPass(createAccumulate());
  passes.addPass(createOptimizer({.keepGradients = keepGradients}));
  passes.addPass(createDecompose());
  passes.addPass(createGuardUpdates());
  passes.addPass(createMixPrecision());
  passes.addPass(createCanonicalizerPass());
}

void buildStepPipeline(OpPassManager &passes, std::unique_ptr<Pass> applyPlan,
                       bool keepGradients) {
  buildRaisingPipeline(passes);
  passes.addPass(std::move(applyPlan));
  buildTraining(passes, keepGradients);
}

static void buildCompletion(OpPassManager &passes) {
  passes.addPass(createUnifyMeshes());
  // Only now do places keep CSE from merging ops of different chunks.
  passes.addPass(createTagChunks());
  passes.addPass(createCSEPass());
  passes.addPass(createComplete());
  passes.addPass(createSelectImpl());
}

static void buildResharding(OpPassManager &passes, bool probe) {
  if (probe)
    passes.addPass(createProbe());
  passes.addPass(createInsertReshard());
  passes.addPass(createLowerReshard());
}

static void buildScheduling(OpPassManager &passes) {
  passes.addPass(createCountFlops());
  passes.addPass(createDeferHead());
  passes.addPass(createPlaceAtExperts());
  passes.addPass(createRecomputeMarked());
  passes.addPass(createRecomputeFree());
  passes.addPass(createOutline());
  passes.addPass(createScheduleTasks());
  passes.addPass(createOptimizeComm());
}

static void buildPartitioning(OpPassManager &passes) {
  passes.addPass(createPartition());
  passes.addPass(createPrune());
  passes.addPass(createExpandAttention());
  passes.addPass(createExpandExperts());
  passes.addPass(createCSEPass());
  passes.addPass(createRefuseConflicts());
}

void buildDistributionPipeline(OpPassManager &passes, bool probe) {
  buildCompletion(passes);
  buildResharding(passes, probe);
  buildScheduling(passes);
  buildPartitioning(passes);
}

void buildLoweringPipeline(OpPassManager &passes, std::string_view target,
                           std::string_view arch) {
  // Until here, a host's ops need no lowering of ours.
  passes.addPass(createVerify({.state = "local"}));
  if (target == "cuda")
    passes.addPass(createLegalizeForNccl());
  passes.addPass(createBlockHead());
  passes.addPass(createRematerialize());
  passes.addPass(createSelectAttention(
      {.target = std::string(target), .arch = std::string(arch)}));
  passes.addPass(createPrepareFusion());
  passes.addPass(createFuse());
  passes.addPass(createToLinalg());
  passes.addPass(createAssignStreams());
  passes.addPass(createPlanBuffers());
}

void PhasedPipeline::resume(OpPassManager &passes, CompilePhase from) const {
  passes.addPass(createResumePhase(
      {.phase = from == CompilePhase::Source ? "" : std::string(toString(from)),
       .target = target}));
  // The file may have been edited. At the other phases, the next pass sees to
  // that.
  if (from == CompilePhase::Step)
    passes.addPass(createDecompose());
  if (from == CompilePhase::Scheduled)
    passes.addPass(createVerify({.state = "outlined"}));
}

void PhasedPipeline::build(OpPassManager &passes, CompilePhase from,
                           CompilePhase to) const {
  auto runs = [&](CompilePhase phase) { return from < phase && phase <= to; };
  if (runs(CompilePhase::Imported))
    buildImportPipeline(passes);
  if (runs(CompilePhase::Planned))
    applyPlan(passes);
  if (runs(CompilePhase::Step)) {
    buildTraining(passes, keepGradients);
    afterStep(passes);
  }
  if (runs(CompilePhase::Sharded))
    buildCompletion(passes);
  if (runs(CompilePhase::Resharded))
    buildResharding(passes, probe);
  if (runs(CompilePhase::Scheduled))
    buildScheduling(passes);
  if (runs(CompilePhase::Partitioned))
    buildPartitioning(passes);
  if (runs(CompilePhase::Exec))
    buildLoweringPipeline(passes, target, arch);
}

void PhasedPipeline::noteEnd(OpPassManager &passes, CompilePhase last) const {
  // A target other than the default was asked for, and so must not be lost.
  bool isBound =
      last == CompilePhase::Exec || target != PhasedPipeline().target;
  passes.addPass(createEndPhase(
      {.phase = std::string(toString(last)), .target = isBound ? target : ""}));
}

} // namespace distopt
