// The verifier and the sharding rule of a call of the host's routine.

#include "distopt/NN/NN.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using distopt::dist::shapeOf;

namespace distopt::nn {

/// Returns the spec's letters for each operand, and then for each result.
static SmallVector<StringRef> lettersOf(CustomCallOp op) {
  auto [operands, results] = op.getSpec().split("->");
  SmallVector<StringRef> letters;
  operands.split(letters, ',');
  results.split(letters, ',');
  return letters;
}

static SmallVector<Value> tensorsOf(CustomCallOp op) {
  SmallVector<Value> tensors(op.getInputs());
  llvm::append_range(tensors, op.getResults());
  return tensors;
}

LogicalResult CustomCallOp::verify() {
  auto [operands, results] = getSpec().split("->");
  if (!getSpec().contains("->") ||
      operands.count(',') + 1 != getNumOperands() ||
      results.count(',') + 1 != getNumResults())
    return emitOpError("needs an operand and a result or more, and a spec "
                       "such as \"a_,_->a_\" with an entry for each");
  std::map<char, Size> sizes;
  for (auto [letters, tensor] : llvm::zip(lettersOf(*this), tensorsOf(*this))) {
    Sizes shape = shapeOf(tensor);
    if (letters.size() != shape.size())
      return emitOpError("has the entry \"")
             << letters << "\" for a tensor of " << shape.size() << " dims";
    for (auto [letter, size] : llvm::zip(letters, shape)) {
      if (letter == '_')
        continue;
      if (!llvm::isAlpha(letter) || letters.count(letter) > 1 ||
          !operands.contains(letter))
        return emitOpError("needs '")
               << StringRef(&letter, 1)
               << "' to be a letter of an operand, and once in a tensor";
      if (sizes.try_emplace(letter, size).first->second != size)
        return emitOpError("has several sizes for '")
               << StringRef(&letter, 1) << "'";
    }
  }
  return success();
}

Rule CustomCallOp::getRule() {
  StringRef results = getSpec().split("->").second;
  Rule rule;
  std::map<char, int> factors;
  auto factorOf = [&](char letter, const Size &size) {
    if (letter == '_')
      return rule.addFactor(size, Rule::Kind::Unsharded);
    if (!factors.contains(letter))
      factors[letter] =
          rule.addFactor(size, results.contains(letter) ? Rule::Kind::Parallel
                                                        : Rule::Kind::Reduced);
    return factors[letter];
  };
  for (auto [letters, tensor] : llvm::zip(lettersOf(*this), tensorsOf(*this))) {
    bool isOperand = rule.operands.size() < getNumOperands();
    Rule::TensorMap &dims =
        (isOperand ? rule.operands : rule.results).emplace_back();
    for (auto [letter, size] : llvm::zip(letters, shapeOf(tensor)))
      dims.push_back({factorOf(letter, size)});
  }
  return rule;
}

} // namespace distopt::nn
