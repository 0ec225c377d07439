// A pass that is skipped may leave no trace: a program whose plan was never
// applied is a valid program for one device. So a stopped compilation says
// where it stopped, and resuming from anywhere else is an error.

#include "distopt/Support/Spelling.h"
#include "passes/Analysis/ModulePass.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_ENDPHASE
#define GEN_PASS_DEF_RESUMEPHASE
#include "distopt/Passes/Passes.h.inc"

namespace {

struct EndPhasePass
    : ModulePass<impl::EndPhaseBase<EndPhasePass>, DynamicDims::AsGiven> {
  using ModulePass::ModulePass;

  LogicalResult run(ModuleOp module) override {
    module->setAttr(kCompiledTo,
                    StringAttr::get(&getContext(), phase.getValue()));
    if (!target.empty())
      module->setAttr(kTarget,
                      StringAttr::get(&getContext(), target.getValue()));
    return success();
  }
};

struct ResumePhasePass
    : ModulePass<impl::ResumePhaseBase<ResumePhasePass>, DynamicDims::AsGiven> {
  using ModulePass::ModulePass;

  LogicalResult run(ModuleOp module) override {
    auto reached = cast_if_present<StringAttr>(module->removeAttr(kCompiledTo));
    auto loweredFor = cast_if_present<StringAttr>(module->removeAttr(kTarget));
    if (reached && reached != phase.getValue())
      return emitError(module.getLoc(),
                       "this program is compiled to the phase ")
             << inQuotes(reached.getValue())
             << "; resume it with --compile-from=" << reached.getValue();
    if (!reached && !phase.empty())
      return emitError(module.getLoc(),
                       "this program is not the output of --compile-to=")
             << phase.getValue();
    if (loweredFor && loweredFor != target.getValue())
      return emitError(module.getLoc(), "this program is compiled for ")
             << loweredFor.getValue() << ", not for " << target.getValue()
             << "; give the same --target";
    return success();
  }
};

} // namespace
} // namespace distopt
