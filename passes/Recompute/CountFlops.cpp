// Notes the model's own matmul work, before anything is recomputed or repeated
// on several ranks. The report's MFU is the share of the devices' rate that it
// takes.

#include "BackwardPass.h"
#include "distopt/NN/Attention.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/OpRules.h"
#include "passes/Analysis/PlaceholderSizes.h"
#include "passes/Verify/States.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_COUNTFLOPS
#include "distopt/Passes/Passes.h.inc"

namespace {

/// A sum of products. Numbers are added as floats, since a step's work can be
/// past the range of an integer.
struct Flops {
  void add(const Sizes &factors) {
    if (!factors.isStatic()) {
      named += product(factors);
      return;
    }
    double all = 1;
    for (int64_t factor : factors.values())
      all *= static_cast<double>(factor);
    fixed += all;
  }

  double fixed = 0;
  Size named;
};

/// Adds the work of a block that runs `runs` times. Attention counts two
/// products for each visible score, and its gradient four.
void addModelFlops(Block &body, const Sizes &runs, Flops &total) {
  for (Operation &op : body) {
    Sizes factors = runs;
    if (isIn(dist::Phase::Prepass, &op))
      continue;
    if (auto control = dyn_cast<ControlOpInterface>(op)) {
      factors.push_back(control.getRuns().value_or(1));
      addModelFlops(op.getRegion(0).front(), factors, total);
    } else if (isa<nn::AttentionOp, nn::AttentionGradientOp>(op)) {
      nn::Attention parts = nn::Attention::of(&op);
      factors.insert(
          factors.end(),
          {parts.isBackward() ? 4 : 2,
           product(ArrayRef(parts.shapeOf(nn::Attention::Lse)).drop_back()),
           parts.band.count(parts.sizeOf('s'), parts.sizeOf('t')),
           parts.sizeOf('d') + parts.sizeOf('e')});
      total.add(factors);
    } else if (isContraction(&op)) {
      factors.emplace_back(2);
      llvm::append_range(factors, ruleOf(&op).workFactors());
      total.add(factors);
    }
  }
}

struct CountFlopsPass : ModulePass<impl::CountFlopsBase<CountFlopsPass>> {

  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
    if (failed(function))
      return failure();
    Flops flops;
    addModelFlops(function->front(), {}, flops);
    if (flops.named != 0)
      module->setAttr(dist::kModelFlops,
                      dist::sizeAttr(module.getContext(),
                                     flops.named + std::llround(flops.fixed)));
    else if (flops.fixed > 0)
      module->setAttr(dist::kModelFlops,
                      Builder(module).getF64FloatAttr(flops.fixed));
    return success();
  }
};

} // namespace
} // namespace distopt
