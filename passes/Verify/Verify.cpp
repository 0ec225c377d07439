#include "Chunks.h"
#include "States.h"
#include "Tasks.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/ModulePass.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_VERIFY
#include "distopt/Passes/Passes.h.inc"

LogicalResult verifyLocal(ModuleOp module) {
  FailureOr<SmallVector<func::FuncOp>> functions =
      requireLocalFunctions(module);
  if (failed(functions))
    return failure();
  for (func::FuncOp function : *functions)
    for (Operation *op : opsIn(function))
      if (!isa<BufferOpInterface, ElementOpInterface, ViewOpInterface, TaskOp>(
              op) &&
          !op->hasTrait<OpTrait::IsTerminator>())
        return op->emitError() << describe(op) << " has no lowering to kernels";
  return success();
}

namespace {

struct VerifyPass : ModulePass<impl::VerifyBase<VerifyPass>> {
  using ModulePass::ModulePass;

  LogicalResult run(ModuleOp module) override {
    if (state == "placed" || state == "sharded") {
      FailureOr<func::FuncOp> function = requireEntry(
          module, state == "placed" ? State::Placed : State::Sharded);
      return failed(function) ? failure() : verifyServingOps(*function);
    }
    if (state == "outlined")
      return verifyTasks(module);
    if (state == "local")
      return verifyLocal(module);
    return module.emitError(
        "dist-verify needs state=placed, sharded, outlined or local");
  }
};

} // namespace
} // namespace distopt
