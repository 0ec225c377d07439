#include "../Entry.h"
#include "../Provenance.h"
#include "Decompose.h"
#include "distopt/NN/Expr.h"
#include "distopt/NN/Signature.h"
#include "distopt/Runtime/TensorNames.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_AUTODIFF
#include "distopt/Passes/Passes.h.inc"

namespace {

class Differentiator {
public:
  explicit Differentiator(func::FuncOp function)
      : function(function), end(function.front().getTerminator()),
        provenance(function), builder(end) {}

  LogicalResult run() {
    auto forward = llvm::to_vector(
        llvm::make_pointer_range(function.front().without_terminator()));
    Value loss = end->getOperand(0);
    builder.setPlace(placeOfGradient(loss));
    gradients[loss] = nn::Expr::splat(builder, loss.getType(), 1);
    for (Operation *op : llvm::reverse(forward))
      if (failed(differentiate(op)))
        return failure();

    nn::SignatureEditor editor(function);
    size_t numResults = editor.results.size();
    for (BlockArgument argument : function.getArguments())
      if (Value gradient = gradients.lookup(argument);
          gradient && isActive(argument))
        editor.addResult(gradient, gradientName(TensorAttrs(argument).name()));
    if (editor.results.size() == numResults)
      return function.emitError(
          "the first result depends on no argument with "
          "dist.role = \"parameter\", so there is nothing to train");
    return success();
  }

private:
  bool isActive(Value value) const {
    return isa<FloatType>(getElementTypeOrSelf(value)) &&
           provenance.dependsOn(value, Role::Parameter);
  }

  PlaceAttr placeOfGradient(Value value) const {
    return phaseOnly(value.getContext(),
                     provenance.dependsOn(value, Role::Input)
                         ? Phase::InputGradient
                         : Phase::WeightGradient);
  }

  LogicalResult differentiate(Operation *op) {
    builder.setLoc(op->getLoc());
    if (isa<SplitPointOp>(op)) {
      builder.setPlace({});
      SplitPointOp::create(builder, /*backward=*/true);
      return success();
    }
    if (llvm::none_of(op->getResults(),
                      [&](Value result) { return gradients.contains(result); }))
      return success();
    for (OpOperand &operand : op->getOpOperands()) {
      Value input = operand.get();
      if (!isActive(input))
        continue;
      auto differentiable = dyn_cast<DifferentiableOpInterface>(op);
      if (!differentiable)
        return op->emitError() << describe(op) << " has no gradient, but the "
                               << "loss depends on a parameter through it";
      builder.setPlace(placeOfGradient(input));
      Value part =
          differentiable.buildGradient(builder, operand.getOperandNumber(),
                                       gradients.lookup(op->getResult(0)));
      if (!part)
        continue;
      Value &sum = gradients[input];
      sum = sum ? nn::AddOp::create(builder, sum, part) : part;
    }
    return success();
  }

  func::FuncOp function;
  Operation *end;
  Provenance provenance;
  InheritingBuilder builder;
  DenseMap<Value, Value> gradients;
};

LogicalResult checkTrainable(func::FuncOp function) {
  auto loss = function.getNumResults() > 0
                  ? cast<RankedTensorType>(function.getResultTypes()[0])
                  : RankedTensorType();
  if (!loss || loss.getNumElements() != 1 ||
      !isa<FloatType>(loss.getElementType()))
    return function.emitError("to be trained, the program's first result must "
                              "be its loss: a tensor of one float");
  for (BlockArgument argument : function.getArguments())
    if (TensorAttrs attrs(argument);
        attrs.role() == Role::Parameter && attrs.name().empty())
      return emitError(argument.getLoc(),
                       "this parameter has no name; run dist-apply-plan first");
  return success();
}

struct AutodiffPass : impl::AutodiffBase<AutodiffPass> {
  using AutodiffBase::AutodiffBase;

  void runOnOperation() override {
    if (onlyWithOptimizer && !getOperation()->hasAttr(nn::kOptimizer))
      return;
    FailureOr<func::FuncOp> function = getEntry(getOperation(), State::Valid);
    if (failed(function) || failed(checkTrainable(*function)))
      return signalPassFailure();
    decomposeComposites(*function, llvm::IsaPred<DifferentiableOpInterface>);
    if (failed(Differentiator(*function).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace distopt
