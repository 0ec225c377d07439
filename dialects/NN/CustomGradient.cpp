// `nn.custom_gradient`. Differentiation or decomposition removes the op, so its
// rule only lets a plan follow the batch from each value to its result.

#include "distopt/NN/NN.h"

using namespace mlir;

namespace distopt::nn {

OperandRange CustomGradientOp::getValues() {
  return getTensors().take_front(getNumResults());
}

OperandRange CustomGradientOp::getInputs() {
  return getTensors().slice(getNumResults(),
                            getBody()->back().getNumOperands());
}

OperandRange CustomGradientOp::getSaved() {
  return getTensors().drop_front(getNumResults() + getInputs().size());
}

Rule CustomGradientOp::getRule() {
  Rule rule;
  for (auto [number, operand] : llvm::enumerate(getTensors())) {
    bool isValue = number < getNumResults();
    Rule::TensorMap &tensor = rule.operands.emplace_back();
    for (Size size : dist::shapeOf(operand))
      tensor.push_back({rule.addFactor(size, isValue ? Rule::Kind::Parallel
                                                     : Rule::Kind::Taken)});
    if (isValue)
      rule.results.push_back(tensor);
  }
  return rule;
}

LogicalResult CustomGradientOp::verifyRegions() {
  if (getBody()->empty() || !isa<YieldOp>(getBody()->back()) ||
      getNumOperands() < getNumResults() + getBody()->back().getNumOperands() ||
      getBody()->back().getOperandTypes() != getInputs().getTypes())
    return emitOpError("needs a body that yields a gradient for each input");
  if (getValues().getTypes() != getResultTypes())
    return emitOpError("needs results like its first operands");
  SmallVector<Type> taken(getResultTypes());
  llvm::append_range(taken, getSaved().getTypes());
  if (!llvm::equal(getBody()->getArgumentTypes(), taken))
    return emitOpError("needs a body whose arguments are the results' "
                       "gradients and the saved tensors");
  return success();
}

} // namespace distopt::nn
