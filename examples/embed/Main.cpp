// Partitions a program of the `tiny` dialect, and prints what each rank runs.

#include "Tiny.h"

#include "distopt/Api/Pipelines.h"
#include "distopt/Passes/Passes.h"

#include "mlir/Parser/Parser.h"

constexpr const char *kProgram = R"mlir(
func.func @main(
    %x: tensor<8x16xf32> {dist.name = "x", dist.role = "input"},
    %up: tensor<16x64xf32> {dist.name = "up", dist.role = "parameter"},
    %down: tensor<64x16xf32> {dist.name = "down", dist.role = "parameter"}
) -> tensor<8x16xf32> {
  %0 = tiny.dense %x, %up : (tensor<8x16xf32>, tensor<16x64xf32>) -> tensor<8x64xf32>
  %1 = tiny.swish %0 : tensor<8x64xf32>
  %2 = tiny.dense %1, %down : (tensor<8x64xf32>, tensor<64x16xf32>) -> tensor<8x16xf32>
  return %2 : tensor<8x16xf32>
})mlir";

constexpr const char *kPlan = R"json({
  "mesh": {"dp": 2, "mp": 4},
  "mp_config": {"parallelize_plan": {"up": "colwise", "down": "rowwise"}}
})json";

static mlir::LogicalResult partition(const char *planText) {
  mlir::DialectRegistry registry;
  registry.insert<tiny::TinyDialect>();
  tiny::registerSharding(registry);
  distopt::registerDialects(registry);
  mlir::MLIRContext context(registry);
  auto module = mlir::parseSourceString<mlir::ModuleOp>(kProgram, &context);

  mlir::PassManager passes(&context);
  distopt::Plan plan = distopt::Plan::parse(planText, "the plan");
  distopt::buildStepPipeline(passes, distopt::createApplyPlan(plan));
  distopt::buildDistributionPipeline(passes);
  if (!module || failed(passes.run(*module)))
    return mlir::failure();
  module->print(llvm::outs());
  return mlir::success();
}

// An argument gives another plan.
int main(int argc, char **argv) {
  try {
    return failed(partition(argc > 1 ? argv[1] : kPlan)) ? 1 : 0;
  } catch (const std::exception &error) {
    llvm::errs() << error.what() << "\n";
    return 1;
  }
}
