// `nn-optimizer` turns the gradients that `nn-autodiff` returns into updates by
// SGD, Adam or AdamW (BuiltinUpdater.h), or by functions that the program
// brings (FunctionUpdater.h). Settings such as the learning
// rate and state such as the moments become arguments. Each new value is a
// result that updates its argument. For SGD with momentum, in outline:
//
//   before:  main(w, x) -> (loss, dw)
//   after:   main(w, x, lr, momentum, buffer) -> (loss, buffer', w')
//            buffer' = momentum * buffer + dw
//            w'      = w - lr * buffer'
//
// Loss scaling and gradient clipping come between the gradients and the
// updates. All of these ops run after the micro-batches. They are written on
// global tensors, and ZeRO is only a matter of the state's sharding.

#include "BuiltinUpdater.h"
#include "FunctionUpdater.h"
#include "Gradients.h"
#include "LateWrites.h"
#include "LossScale.h"
#include "UpdateCounts.h"
#include "Writes.h"
#include "distopt/NN/Expr.h"
#include "distopt/NN/Signature.h"
#include "distopt/Plan/OptimizerGroups.h"
#include "distopt/Program/TensorNames.h"
#include "distopt/Support/Spelling.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Expr;

namespace distopt {

#define GEN_PASS_DEF_OPTIMIZER
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Returns the number of each parameter's group. A parameter that is in no
/// group is not updated.
FailureOr<DenseMap<Value, size_t>> assignGroups(const OptimizerConfig &config,
                                                func::FuncOp function) {
  std::vector<BlockArgument> parameters;
  std::vector<std::vector<std::string>> names;
  for (BlockArgument argument : function.getArguments())
    if (TensorAttrs attrs(argument); attrs.role() == Role::Parameter) {
      parameters.push_back(argument);
      names.push_back(attrs.names());
    }
  OptimizerGroups assigned(config, names);
  if (!assigned.mistake.empty())
    return function->getParentOp()->emitError(assigned.mistake);
  DenseMap<Value, size_t> groups;
  for (auto [parameter, number] : llvm::zip(parameters, assigned.numbers))
    if (number)
      groups[parameter] = *number;
  return groups;
}

/// Maps each parameter to the number of the result that is its gradient.
llvm::MapVector<BlockArgument, size_t> findGradients(func::FuncOp function) {
  DenseMap<Attribute, size_t> results;
  for (size_t number = 0; number < function.getNumResults(); ++number)
    if (Attribute parameter = function.getResultAttr(number, kGradientOf))
      results[parameter] = number;
  llvm::MapVector<BlockArgument, size_t> found;
  for (BlockArgument argument : function.getArguments())
    if (TensorAttrs attrs(argument); attrs.role() == Role::Parameter)
      if (auto result = results.find(attrs.get<StringAttr>(kName));
          result != results.end())
        found[argument] = result->second;
  return found;
}

bool hasMoments(const OptimizerConfig &config) {
  return llvm::any_of(config.groups, [](const OptimizerConfig::Group &group) {
    return group.type != OptimizerConfig::Type::Sgd || group.momentum != 0;
  });
}

/// Returns the factor by which `torch.nn.utils.clip_grad_norm_` scales the
/// gradients.
Expr clippingFactor(Expr norm, double limit) {
  constexpr double kGuard = 1e-6;
  return (limit / (norm + kGuard)).apply<nn::MinOp>(Value(norm.like(1)));
}

LogicalResult addUpdates(const OptimizerConfig &config, ModuleOp module,
                         func::FuncOp function, bool keepGradients) {
  std::optional<DenseMap<Value, size_t>> assigned =
      assignGroups(config, function);
  if (!assigned)
    return failure();
  DenseMap<Value, size_t> &groups = *assigned;
  llvm::MapVector<BlockArgument, size_t> results = findGradients(function);
  if (results.empty())
    return module.emitError(
        "the program has no gradients; run nn-autodiff first");
  Writes writes = findWrites(function);
  postponeTrainingWrites(function);
  InheritingBuilder builder(function.front().getTerminator());
  builder.setPlace(phaseOnly(builder.getContext(), Phase::After));
  Expr steps(builder, nn::getStepCounter(function));
  BlockArgument scale = getLossScale(function);
  auto limit = module->getAttrOfType<FloatAttr>(nn::kClipNorm);
  nn::SignatureEditor editor(function);
  UpdateFrame frame(module, builder, editor);
  FunctionUpdater functions(function, frame);

  Gradients gradients(function, builder, scale);
  Value clipping;
  if (scale || limit) {
    for (auto [parameter, number] : results)
      if (groups.contains(parameter))
        gradients.sum(parameter, editor.results[number].value);
    builder.setLoc(function.getLoc());
    Expr norm = gradients.norm();
    editor.addResult(norm.convert(builder.getF32Type()),
                     std::string(kGradientNormName));
    if (scale) {
      Expr isFinite = norm.compare(nn::Comparison::lt, HUGE_VAL);
      frame.applies = isFinite;
      steps = steps - adaptLossScale(scale, isFinite, editor);
    }
    // The largest double stands for infinity, under which nothing is scaled.
    if (limit && limit.getValueAsDouble() < std::numeric_limits<double>::max())
      clipping = clippingFactor(norm, limit.getValueAsDouble());
  }

  std::optional<UpdateCounts> counts;
  if (hasMoments(config))
    frame.counts = &counts.emplace(
        function, editor, steps, frame.applies, [&](BlockArgument weight) {
          return groups.contains(weight) && results.contains(weight);
        });
  std::vector<SmallVector<BlockArgument>> members(config.groups.size());
  for (BlockArgument parameter : results.keys())
    if (groups.contains(parameter))
      members[groups[parameter]].push_back(parameter);
  std::map<size_t, BuiltinUpdater> builtins;
  for (auto [number, group] : llvm::enumerate(config.groups))
    if (group.type != OptimizerConfig::Type::Function)
      builtins.try_emplace(number, group, number, members[number], frame);
    else if (failed(functions.add(group.function, members[number])))
      return failure();
  // Unless the norm needs all gradients first, each gradient is reduced just
  // before its update, so that the reduced gradients can share memory.
  for (auto [parameter, number] : results) {
    Value result = editor.results[number].value;
    if (groups.contains(parameter)) {
      builder.setLoc(parameter.getLoc());
      Expr gradient = gradients.sum(parameter, result);
      result = gradient.convert(getElementTypeOrSelf(result));
      Value written;
      if (writes.contains(parameter))
        std::swap(written, editor.results[writes[parameter]].value);
      if (clipping)
        gradient = scaled(gradient, clipping);
      UpdateFrame::Weight weight = frame.read(parameter, written);
      if (auto builtin = builtins.find(groups[parameter]);
          builtin != builtins.end())
        builtin->second.update(weight, gradient);
      else
        functions.update(weight, gradient);
    }
    editor.results[number].value = keepGradients ? result : Value();
  }
  functions.finish();
  std::erase_if(editor.results,
                [](const auto &result) { return !result.value; });
  return success();
}

struct OptimizerPass : ModulePass<impl::OptimizerBase<OptimizerPass>> {
  using ModulePass::ModulePass;

  LogicalResult run(ModuleOp module) override {
    std::optional<OptimizerConfig> config = nn::getOptimizer(module);
    if (!config)
      return success();
    FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
    if (failed(function) ||
        failed(addUpdates(*config, module, *function, keepGradients)))
      return failure();
    for (StringRef name :
         {nn::kOptimizer, nn::kReductionType, nn::kLossScale, nn::kClipNorm})
      module->removeAttr(name);
    return success();
  }
};

} // namespace
} // namespace distopt
