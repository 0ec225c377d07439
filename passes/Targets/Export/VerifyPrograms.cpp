#include "distopt/Passes/Targets/Codegen.h"
#include "distopt/Verifier/Verifier.h"
#include "passes/Verify/States.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_VERIFYPROGRAMS
#include "distopt/Passes/Passes.h.inc"

namespace {

struct VerifyProgramsPass : impl::VerifyProgramsBase<VerifyProgramsPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(requirePrograms(module, /*pruned=*/true)) ||
        failed(diagnoseErrors(module, [&] {
          exec::KernelTable kernels;
          Manifest manifest = exportPrograms(module, kernels).manifest;
          // Only a back end describes the kernels.
          manifest.kernels.resize(kernels.kernels().size());
          requireWellFormed(manifest);
          verifyPrograms(manifest);
        })))
      signalPassFailure();
  }
};

} // namespace
} // namespace distopt
