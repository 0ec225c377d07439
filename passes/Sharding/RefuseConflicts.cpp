#include "distopt/Plan/Pattern.h"
#include "passes/Analysis/Causes.h"
#include "passes/Verify/States.h"

#include <set>

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_REFUSECONFLICTS
#include "distopt/Passes/Passes.h.inc"

namespace {

struct RefuseConflictsPass : impl::RefuseConflictsBase<RefuseConflictsPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!module->hasAttr(dist::kStrict))
      return;
    if (failed(requirePrograms(module, /*pruned=*/true)))
      return signalPassFailure();
    // One layer speaks for all that are like it.
    std::set<std::pair<std::string, std::string>> told;
    module.walk([&](Operation *op) {
      for (const auto &[cause, share] : causesOf(op))
        if (cause.isConflict &&
            told.emplace(generalize(cause.module), cause.reason).second)
          emitError(locationOf(cause, &getContext()))
              << "the plan is strict, and does not imply the "
              << op->getName().stripDialect() << " for " << describe(cause)
              << ": " << cause.reason;
    });
    if (!told.empty())
      signalPassFailure();
  }
};

} // namespace
} // namespace distopt
