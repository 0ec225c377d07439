// The sharding rules of the elementwise ops, the views and the contractions,
// and what each op becomes on one rank's shards.
//
// Most rules label the dims of each tensor, as an einsum does. Dims with equal
// labels are one factor, which is reduced if the result lacks it. A matmul
// "mk,nk->mn" of [4, 12] by [6, 12] has the rule
//
//   ([m, k], [n, k]) -> ([m, n]) {m = 4, n = 6, k = 12 reduced}
//
// Sharding m is data parallelism, and sharding n is Megatron's column-parallel
// linear. Sharding k is the row-parallel one, whose result is a partial sum.
// `--dist-show-rules` prints the rule of each op in a program.

#include "Sizes.h"
#include "distopt/NN/EinsumSpec.h"
#include "distopt/NN/Expr.h"

using namespace mlir;
using distopt::dist::shapeOf;

namespace distopt::nn {

using Linearity = Rule::Linearity;
using Labelled = Rule::Labelled;

/// Each dim is labelled by its number, unless it is one of `unsharded`.
static Labelled byPosition(Value tensor, ArrayRef<int64_t> unsharded = {}) {
  Labelled labelled{{}, shapeOf(tensor)};
  for (int dim = 0; dim < std::ssize(labelled.shape); ++dim)
    labelled.labels.push_back(
        llvm::is_contained(unsharded, dim) ? Rule::kUnsharded : dim);
  return labelled;
}

static Labelled byDims(Value tensor, ArrayRef<int64_t> dims) {
  return {{dims.begin(), dims.end()}, shapeOf(tensor)};
}

Labelled byLetters(Value tensor, StringRef letters) {
  Labelled labelled{{}, shapeOf(tensor)};
  for (auto [dim, letter] : llvm::enumerate(letters))
    labelled.labels.push_back(letter == '*' ? 256 + dim : letter);
  return labelled;
}

/// The rule of an op that leaves all dims but `changed` as they are.
static Rule alongDims(Operation *op, ArrayRef<int64_t> changed,
                      Linearity linearity) {
  std::vector<Labelled> operands;
  for (Value operand : op->getOperands())
    operands.push_back(byPosition(operand, changed));
  return Rule::einsum(operands, byPosition(op->getResult(0), changed),
                      linearity);
}

Rule elementwiseRule(Operation *op, Linearity linearity) {
  // A quotient of integers is rounded, so it is not linear.
  bool rounds = linearity == Linearity::FirstOnly &&
                !isa<FloatType>(getElementTypeOrSelf(op->getResult(0)));
  return Rule::elementwise(shapeOf(op->getResult(0)), op->getNumOperands(),
                           rounds ? Linearity::None : linearity);
}

//===----------------------------------------------------------------------===//
// Shape ops
//===----------------------------------------------------------------------===//

Rule ConstantOp::getRule() {
  Sizes shape = shapeOf(getResult());
  return getValue().isSplat() ? Rule::elementwise(shape, 0, Linearity::None)
                              : Rule::replicated({}, {shape});
}

void ConstantOp::localize(LocalContext &) {
  auto value = cast<DenseElementsAttr>(getValue());
  if (value.getType() != getType())
    setValueAttr(splatFor(getType(), value.getSplatValue<Attribute>()));
}

Rule IotaOp::getRule() { return elementwiseRule(*this, Linearity::None); }

void IotaOp::localize(LocalContext &context) {
  if (Value indices = context.globalIndices(getResult(), getDim()))
    getResult().replaceAllUsesWith(
        Expr(context.builder(), indices)
            .repeat(shapeOf(getResult()),
                    otherDims(getType().getRank(), getDim())));
}

Rule WithShapeOp::getRule() {
  return Rule::einsum({byPosition(getInput()), byPosition(getShape(), 0)},
                      byPosition(getResult()), Linearity::FirstOnly);
}

Rule ReshapeOp::getRule() {
  Sizes from = shapeOf(getInput()), to = shapeOf(getResult());
  auto isDynamic = [&](Size size) { return dist::isDynamic(*this, size); };
  if (!hasDynamicDim(getInput()) ||
      (product(from) == product(to) &&
       llvm::count_if(from, isDynamic) == llvm::count_if(to, isDynamic)))
    return Rule::reshape(from, to);
  // A dynamic dim that is joined or split has no sized factors. Only the static
  // dims that both sides start or end with can be sharded.
  Labelled input{std::vector(from.size(), Rule::kUnsharded), from},
      result{std::vector(to.size(), Rule::kUnsharded), to};
  auto share = [&](size_t own, size_t other) {
    if (own >= from.size() || other >= to.size() || from[own] != to[other] ||
        isDynamic(from[own]))
      return false;
    input.labels[own] = result.labels[other] = own;
    return true;
  };
  for (size_t dim = 0; share(dim, dim);)
    ++dim;
  for (size_t back = 1; share(from.size() - back, to.size() - back);)
    ++back;
  return Rule::einsum({input}, result, Linearity::Moves);
}

Rule TransposeOp::getRule() {
  return Rule::einsum({byPosition(getInput())},
                      byDims(getResult(), getPermutation()), Linearity::Moves);
}

Rule BroadcastOp::getRule() {
  return Rule::einsum({byDims(getInput(), getDims())}, byPosition(getResult()),
                      Linearity::Moves);
}

//===----------------------------------------------------------------------===//
// Contractions
//===----------------------------------------------------------------------===//

Rule MatmulOp::getRule() {
  EinsumSpec spec(getSpec());
  Rule rule = Rule::einsum(
      {byLetters(getLhs(), spec.lhs), byLetters(getRhs(), spec.rhs)},
      byLetters(getResult(), spec.result), Linearity::Separately);
  // An outer product is no more work than writing its result.
  rule.heavy = llvm::any_of(rule.factors, [](const Rule::SizedFactor &factor) {
    return factor.kind == Rule::Kind::Reduced && factor.size != 1 &&
           factor.size != 0;
  });
  return rule;
}

Rule ReduceOp::getRule() {
  Rule rule = Rule::einsum(
      {byPosition(getInput())},
      byDims(getResult(), otherDims(getInput().getType().getRank(), getDims())),
      Linearity::FirstOnly);
  rule.reduction = getReduction();
  return rule;
}

Rule ArgsortOp::getRule() {
  Rule rule = Rule::elementwise(shapeOf(getResult()), getKeys().size(),
                                Rule::Linearity::None);
  rule.factors[getDim()].kind = Rule::Kind::Unsharded;
  return rule;
}

Rule CumsumOp::getRule() {
  return alongDims(*this, getDim(), Linearity::FirstOnly);
}

} // namespace distopt::nn
