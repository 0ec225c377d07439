#include "distopt/Passes/Passes.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_EXPANDFORMULAS
#include "distopt/Passes/Passes.h.inc"

namespace {

struct ExpandFormulasPass : impl::ExpandFormulasBase<ExpandFormulasPass> {
  void runOnOperation() override {
    getOperation().walk([](Block *body) {
      if (!body->empty())
        nn::decomposeIn(
            *body, [](Operation *op) { return !op->hasTrait<nn::Formula>(); });
    });
  }
};

} // namespace
} // namespace distopt
