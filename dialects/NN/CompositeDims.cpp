// Says which dims of a composite's operands and result are the same, so that a
// plan can follow the batch through a model before it is decomposed. By
// default, dims with equal numbers are the same. A reduction is one of the
// exceptions:
//
//   logsumexp along 1: [a, b, c] -> [a, c]

#include "distopt/NN/NN.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using distopt::dist::shapeOf;

namespace distopt::nn {

/// Labels each dim by its number.
static Rule::Labelled numberedDims(Value value) {
  Sizes shape = shapeOf(value);
  auto numbers = llvm::seq<int>(static_cast<int>(shape.size()));
  return {{numbers.begin(), numbers.end()}, shape};
}

Rule relateDimsOfComposite(Operation *op) {
  std::vector<Rule::Labelled> operands;
  for (Value operand : op->getOperands())
    operands.push_back(numberedDims(operand));
  Rule::Labelled result = numberedDims(op->getResult(0));
  int rank = static_cast<int>(result.labels.size());
  TypeSwitch<Operation *>(op)
      .Case<LogSumExpOp, ArgmaxOp>([&](auto reduction) {
        result.labels = operands[0].labels;
        result.labels.erase(result.labels.begin() + reduction.getDim());
      })
      .Case([&](CrossEntropyOp loss) {
        // Labels that count the rows make row i the class i, as in a
        // contrastive loss.
        if (rank == 1 && operands[0].shape[0] == operands[0].shape[1] &&
            loss.getLabels().getDefiningOp<IotaOp>())
          operands[0].labels.back() = 0;
      });
  Rule rule = Rule::einsum(operands, result, Rule::Linearity::None);
  if (auto softmax = dyn_cast<SoftmaxOp>(op))
    rule.factors[rule.results[0][softmax.getDim()][0]].kind =
        Rule::Kind::Unsharded;
  return rule;
}

} // namespace distopt::nn
