#include "FeatureDim.h"

#include "Model.h"

using namespace mlir;

namespace distopt {

std::optional<FeatureDim> findFeatureDim(OpOperand &use, bool ofInput,
                                         const Provenance &provenance) {
  Operation *op = use.getOwner();
  if (isa<nn::StopGradientOp, nn::CustomGradientOp>(op)) {
    if (use.getOperandNumber() >= op->getNumResults())
      return std::nullopt;
    for (OpOperand &next : op->getResult(use.getOperandNumber()).getUses())
      if (std::optional<FeatureDim> later =
              findFeatureDim(next, ofInput, provenance))
        return later;
    return std::nullopt;
  }
  const Rule &rule = ruleOf(op);
  const Rule::TensorMap &weight = rule.operands[use.getOperandNumber()];
  auto featuresAt = [](std::optional<size_t> dim, OpOperand *operand) {
    return dim ? std::optional(FeatureDim{*dim, operand}) : std::nullopt;
  };
  bool picksMatrices = op->hasTrait<LooksUp>() && use.getOperandNumber() == 0 &&
                       weight.size() > 2;
  if (op->getNumResults() == 1 &&
      (picksMatrices ||
       (provenance.isWeight(op->getResult(0)) &&
        (op->getNumOperands() == 1 ||
         op->hasTrait<OpTrait::SameOperandsAndResultShape>())))) {
    for (OpOperand &next : op->getUses())
      if (std::optional<FeatureDim> later =
              findFeatureDim(next, ofInput, provenance))
        if (const std::vector<int> &factors = rule.results[0][later->dim];
            factors.size() == 1)
          return featuresAt(dimWith(weight, factors[0]), later->operand);
    return std::nullopt;
  }

  // A contraction's third operand is the destination of its result.
  ArrayRef<Rule::TensorMap> inputs = rule.operands;
  if (isContraction(op))
    inputs = inputs.take_front(2);
  std::optional<size_t> input, output;
  for (int factor = 0; factor < std::ssize(rule.factors); ++factor) {
    std::optional<size_t> dim = dimWith(weight, factor);
    auto holders = llvm::count_if(inputs, [&](const auto &operand) {
      return dimWith(operand, factor).has_value();
    });
    if (dim && rule.factors[factor].kind == Rule::Kind::Reduced)
      input = input.value_or(*dim);
    else if (dim && rule.factors[factor].kind == Rule::Kind::Parallel &&
             holders == 1)
      output = output.value_or(*dim);
  }
  return featuresAt(ofInput || !input ? input : output, &use);
}

} // namespace distopt
