// `nn-accumulate` lets gradients add up across calls, as PyTorch's `.grad`
// does. Each parameter with `dist.accumulation` gets an *accumulator*: a tensor
// of state that holds the unscaled sum of the earlier calls' gradients, and is
// sharded like the optimizer's state.
//
//   before:    main(w, x) -> (loss, dw)
//   "add":     main(w, x, sum) -> (loss, sum')        sum' = sum + dw
//   "apply":   main(w, x, sum) -> (loss, dw, sum')    sum' = 0
//
// A program that adds has no optimizer. In one that applies, `nn-optimizer`
// updates the parameter by `sum + dw`.

#include "Gradients.h"
#include "LateWrites.h"
#include "LossScale.h"
#include "distopt/NN/ElementTypes.h"
#include "distopt/NN/Signature.h"
#include "distopt/Program/TensorNames.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_ACCUMULATE
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Returns the accumulators, in the order of the parameters.
SmallVector<BlockArgument> addAccumulators(func::FuncOp function,
                                           ArrayRef<BlockArgument> parameters) {
  nn::SignatureEditor editor(function);
  return llvm::map_to_vector(parameters, [&](BlockArgument parameter) {
    TensorAttrs attrs(parameter);
    auto type = cast<RankedTensorType>(parameter.getType());
    BlockArgument accumulator =
        editor.addArgument(type.clone(nn::computeType(type.getElementType())),
                           accumulatorName(attrs.name()), Role::State);
    accumulator.setLoc(parameter.getLoc());
    NamedAttrList &own = editor.arguments.back();
    own.set(kGradientOf, attrs.get<StringAttr>(kName));
    if (ShardingAttr sharding = stateShardingOf(attrs))
      own.set(kSharding, sharding);
    return accumulator;
  });
}

void clearAccumulators(func::FuncOp function,
                       ArrayRef<BlockArgument> accumulators) {
  InheritingBuilder builder(function.front().getTerminator());
  builder.setPlace(phaseOnly(builder.getContext(), Phase::After));
  nn::SignatureEditor editor(function);
  for (BlockArgument accumulator : accumulators) {
    builder.setLoc(accumulator.getLoc());
    editor.addUpdate(nn::Expr::splat(builder, accumulator.getType(), 0),
                     accumulator);
  }
}

void addToAccumulators(ModuleOp module, func::FuncOp function,
                       ArrayRef<BlockArgument> parameters,
                       ArrayRef<BlockArgument> accumulators) {
  // The model's own writes are treated as in a step, so that both programs lay
  // the weights out alike.
  postponeTrainingWrites(function);

  InheritingBuilder builder(function.front().getTerminator());
  builder.setPlace(phaseOnly(builder.getContext(), Phase::After));
  Gradients gradients(function, builder, getLossScale(function));
  nn::SignatureEditor editor(function);
  DenseMap<Attribute, Value> own;
  std::erase_if(editor.results, [&](const nn::SignatureEditor::Result &result) {
    Attribute parameter = result.attrs.get(kGradientOf);
    return parameter && own.try_emplace(parameter, result.value).second;
  });
  for (auto [parameter, accumulator] : llvm::zip(parameters, accumulators))
    if (Value gradient =
            own.lookup(TensorAttrs(parameter).get<StringAttr>(kName)))
      editor.addUpdate(gradients.sum(parameter, gradient), accumulator);
  for (StringRef name :
       {nn::kOptimizer, nn::kReductionType, nn::kLossScale, nn::kClipNorm})
    module->removeAttr(name);
  // The other functions are the optimizer's updates.
  for (auto other : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (other != function)
      other.erase();
}

struct AccumulatePass : ModulePass<impl::AccumulateBase<AccumulatePass>> {
  bool hasWork(ModuleOp module) override {
    return module->hasAttr(nn::kOptimizer);
  }

  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
    if (failed(function))
      return failure();
    auto adding = withAccumulation(*function, "add"),
         applying = withAccumulation(*function, "apply");
    if (!adding.empty() && !applying.empty())
      return function->emitError("a program either adds to its accumulated "
                                 "gradients or applies them, but not both");
    if (!adding.empty())
      addToAccumulators(module, *function, adding,
                        addAccumulators(*function, adding));
    else if (!applying.empty())
      clearAccumulators(*function, addAccumulators(*function, applying));
    return success();
  }
};

} // namespace
} // namespace distopt
