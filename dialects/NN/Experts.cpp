// The verifiers, the sharding rule and the gradient of a mixture's matmuls.
//
// A dim of pairs is the product of two factors, the tokens and their choices.
// So "tk,*nk->pn" by ids of [16, 2] has the rule
//
//   ([t, k], [e, n, k], [t, j]) -> ([t j, n]) {k, e reduced, j unsharded}
//
// Sharding t is data parallelism, and sharding n or k is tensor parallelism
// within each expert. Under an axis that shards e alone, a rank gives zeros for
// the pairs of other ranks' experts, so the result is partial. An axis that
// shards both t and e takes the tokens to their experts.

#include "distopt/NN/EinsumSpec.h"
#include "distopt/NN/ElementTypes.h"
#include "distopt/NN/Expr.h"

using namespace mlir;
using distopt::dist::shapeOf;

namespace distopt::nn {

/// Checks the spec against the first two operands and the result. `rowsOf`
/// gives the size that a first letter stands for, or nothing for a wrong
/// letter.
static LogicalResult
verifyProduct(Operation *op, StringRef text,
              function_ref<std::optional<Size>(char)> rowsOf) {
  EinsumSpec spec(text);
  std::array<std::pair<StringRef, Value>, 3> tensors{
      {{spec.lhs, op->getOperand(0)},
       {spec.rhs, op->getOperand(1)},
       {spec.result, op->getResult(0)}}};
  if (text.count('*') != 1 || spec.lhs.starts_with('*'))
    return op->emitOpError(
        "needs a '*' first in its second operand or in its result");
  std::map<char, Sizes> features;
  for (auto [letters, tensor] : tensors) {
    Sizes shape = shapeOf(tensor);
    if (letters.size() != (letters.starts_with('*') ? 3 : 2) ||
        shape.size() != letters.size())
      return op->emitOpError(
          "needs two matrices of rows, and a stack of matrices");
    if (letters[0] != '*' && rowsOf(letters[0]) != shape[0])
      return op->emitOpError("has a tensor \"")
             << letters << "\" with the wrong rows";
    for (size_t dim = 1; dim < shape.size(); ++dim)
      features[letters[dim]].push_back(shape[dim]);
  }
  StringRef stack = spec.rhs.starts_with('*') ? spec.rhs : spec.result;
  for (const auto &[letter, sizes] : features)
    if (stack.drop_front().count(letter) != 1 || sizes.size() != 2 ||
        sizes[0] != sizes[1])
      return op->emitOpError("needs '")
             << letter
             << "' once in the stack and once in a matrix, with one size";
  Type input = getElementTypeOrSelf(op->getOperand(0)),
       result = getElementTypeOrSelf(op->getResult(0));
  if (result != input && result != computeType(input))
    return op->emitOpError(
        "needs a result of its operands' type, or of f32 for 16 bits");
  return success();
}

//===----------------------------------------------------------------------===//
// nn.routed_matmul
//===----------------------------------------------------------------------===//

LogicalResult RoutedMatmulOp::verify() {
  Sizes ids = shapeOf(getIds());
  if (ids.size() != 2 || !ids[1].isStatic() || ids[1] == kDynamic)
    return emitOpError(
        "needs ids with a dim of tokens and a static dim of choices");
  return verifyProduct(
      *this, getSpec(), [&](char letter) -> std::optional<Size> {
        if (letter != 't' && letter != 'p')
          return std::nullopt;
        return letter == 't' || ids[0] == kDynamic ? ids[0] : product(ids);
      });
}

Value RoutedMatmulOp::getExperts() {
  return EinsumSpec(getSpec()).rhs[0] == '*' ? getRhs() : getResult();
}

Rule RoutedMatmulOp::getRule() {
  EinsumSpec spec(getSpec());
  auto labelled = [](Value tensor, StringRef letters) {
    Rule::Labelled dims = byLetters(tensor, letters);
    dims.labels[0] = letters[0] == '*' ? -2 : -3;
    return dims;
  };
  Sizes ids = shapeOf(getIds());
  std::array letters{spec.lhs, spec.rhs, spec.result};
  std::array<Value, 3> values{getLhs(), getRhs(), getResult()};
  std::vector<Rule::Labelled> tensors;
  for (auto [value, own] : llvm::zip(values, letters))
    if (tensors.push_back(labelled(value, own)); own[0] == 'p')
      tensors.back().shape[0] = ids[0];
  Rule rule =
      Rule::einsum({tensors[0], tensors[1]}, tensors[2], Rule::Linearity::None);

  int tokens = rule.operands[0][0][0],
      experts = (spec.rhs[0] == '*' ? rule.operands[1] : rule.results[0])[0][0],
      choices = rule.addFactor(ids[1], Rule::Kind::Unsharded);
  for (auto [own, tensor] :
       llvm::zip(letters, std::array{&rule.operands[0], &rule.operands[1],
                                     &rule.results[0]}))
    if (own[0] == 'p')
      tensor->front().push_back(choices);
  rule.operands.push_back({{tokens}, {choices}});
  rule.routing = {tokens, experts};
  rule.heavy = true;
  return rule;
}

Value RoutedMatmulOp::buildGradient(ImplicitLocOpBuilder &builder,
                                    unsigned operand, Value gradient) {
  EinsumSpec spec(getSpec());
  std::array letters{spec.lhs, spec.rhs};
  Value input = getOperand(operand);
  std::pair<Value, StringRef> first{getOperand(1 - operand),
                                    letters[1 - operand]},
      second{Expr(builder, gradient).convert(getElementTypeOrSelf(input)),
             spec.result};
  if (first.second[0] == '*')
    std::swap(first, second);
  return RoutedMatmulOp::create(
      builder, input.getType(),
      EinsumSpec::join(first.second, second.second, letters[operand]),
      first.first, second.first, getIds());
}

//===----------------------------------------------------------------------===//
// nn.grouped_matmul
//===----------------------------------------------------------------------===//

LogicalResult GroupedMatmulOp::verify() {
  if (failed(verifyProduct(*this, getSpec(), [&](char letter) {
        return letter == 'p' ? std::optional(shapeOf(getLhs())[0])
                             : std::nullopt;
      })))
    return failure();
  bool givesMatrices = getType().getRank() == 3;
  if (shapeOf(getEnds()) !=
      Sizes{shapeOf(givesMatrices ? getResult() : getRhs())[0]})
    return emitOpError("needs an end for each group");
  if (getSofar() && (!givesMatrices || getSofar().getType() != getType()))
    return emitOpError(
        "can add only matrices into a tensor, of its result's type");
  return success();
}

} // namespace distopt::nn
