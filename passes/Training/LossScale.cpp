#include "LossScale.h"

#include "distopt/Program/TensorNames.h"

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Comparison;
using distopt::nn::Expr;

namespace distopt {

BlockArgument getLossScale(func::FuncOp function) {
  Attribute first = getModuleAttr(function, nn::kLossScale);
  if (!first)
    return {};
  if (BlockArgument scale = nn::findState(function, kLossScaleName))
    return scale;
  Builder builder(function);
  nn::SignatureEditor editor(function);
  BlockArgument scale =
      editor.addArgument(RankedTensorType::get({}, builder.getF32Type()),
                         std::string(kLossScaleName), Role::State);
  editor.arguments.back().set(
      kInit, builder.getDictionaryAttr(builder.getNamedAttr("mean", first)));
  return scale;
}

Expr adaptLossScale(BlockArgument scale, Expr isFinite,
                    nn::SignatureEditor &editor) {
  constexpr int kStepsToGrow = 2000;
  using Limits = std::numeric_limits<float>;
  auto addCounter = [&](std::string_view name) {
    return editor.addArgument(
        RankedTensorType::get({}, isFinite.getBuilder().getI64Type()),
        std::string(name), Role::State);
  };
  BlockArgument steady = addCounter(kSteadyStepsName),
                skipped = addCounter(kSkippedStepsName);

  Expr run = (isFinite.with(steady) + 1).onlyWhere(isFinite);
  Expr goesOn = run.compare(Comparison::lt, kStepsToGrow);
  Expr old = isFinite.with(scale);
  Expr next = old.with(isFinite.select(goesOn.select(old, old * 2), old * 0.5));
  editor.addUpdate(next.apply<nn::MaxOp>(Value(old.like(Limits::min())))
                       .apply<nn::MinOp>(Value(old.like(Limits::max()))),
                   scale);
  editor.addUpdate(run.onlyWhere(goesOn), steady);
  editor.addUpdate(isFinite.select(skipped, old.with(skipped) + 1), skipped);
  return old.with(skipped);
}

} // namespace distopt
