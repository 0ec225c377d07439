#include "distopt/Passes/Targets/Codegen.h"
#include "distopt/Program/Binding.h"
#include "distopt/Verifier/Verifier.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_VERIFYPROGRAMS
#include "distopt/Passes/Passes.h.inc"

namespace {

struct VerifyProgramsPass
    : ModulePass<impl::VerifyProgramsBase<VerifyProgramsPass>> {
  LogicalResult run(ModuleOp module) override {
    if (failed(requirePrograms(module, /*pruned=*/true)))
      return failure();
    exec::KernelTable kernels;
    FailureOr<Bundle> bundle = exportPrograms(module, kernels);
    if (failed(bundle))
      return failure();
    // Only a back end describes the kernels.
    bundle->manifest.kernels.resize(kernels.kernels().size());
    requireWellFormed(bundle->manifest);
    verifyPrograms(bindSizes(bundle->manifest, bundle->manifest.named.example));
    return success();
  }
};

} // namespace
} // namespace distopt
