#include "distopt/Plan/Pattern.h"
#include "passes/Analysis/Causes.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

#include <set>

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_REFUSECONFLICTS
#include "distopt/Passes/Passes.h.inc"

namespace {

struct RefuseConflictsPass
    : ModulePass<impl::RefuseConflictsBase<RefuseConflictsPass>> {
  LogicalResult run(ModuleOp module) override {
    if (!module->hasAttr(dist::kStrict))
      return success();
    if (failed(requirePrograms(module, /*pruned=*/true)))
      return failure();
    // A conflict that repeats in numbered layers is reported only once.
    std::set<std::pair<std::string, std::string>> told;
    module.walk([&](Operation *op) {
      for (const Cause &cause : conflictsOf(op))
        if (told.emplace(generalize(cause.module), cause.reason).second)
          emitError(locationOf(cause, &getContext()))
              << "the plan is strict, and does not imply the "
              << op->getName().stripDialect() << " for " << describe(cause)
              << ": " << cause.reason;
    });
    return success(told.empty());
  }
};

} // namespace
} // namespace distopt
