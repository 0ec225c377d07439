#include "../Entry.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_IMPORTLINALG
#include "distopt/Passes/Passes.h.inc"

namespace {

struct ImportLinalgPass : impl::ImportLinalgBase<ImportLinalgPass> {
  void runOnOperation() override {
    if (failed(findMain(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace distopt
