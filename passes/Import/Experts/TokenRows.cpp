// Gives the routed matmuls at the two ends of an expert the rows of tokens in
// place of those of pairs. To a plan, a mixture then looks like a dense MLP.
//
// The router's weights move in front of the last matmul, which is linear:
//
//   sum over choices of g * (routed(h, w) + bias)
//       = routed(g * h, w) summed by token + sum over choices of g * bias
//
// The weights' gradient then needs `h`, which is at the experts anyway, and not
// the matmul's result. So that result is neither saved nor recomputed.

#include "TokenRows.h"

#include "Unsort.h"
#include "distopt/NN/EinsumSpec.h"
#include "distopt/NN/ElementTypes.h"
#include "passes/Analysis/TensorExpression.h"

using namespace mlir;
using distopt::dist::shapeOf;
using distopt::nn::Expr;

namespace distopt {
namespace {

/// Returns the rows of tokens that `pairs` repeats, or null.
Value tokenRowsOf(Value pairs, const Sizes &ids,
                  ImplicitLocOpBuilder &builder) {
  Operation *op = pairs.getDefiningOp();
  if (isa_and_present<nn::ConvertOp>(op)) {
    Value tokens = tokenRowsOf(op->getOperand(0), ids, builder);
    return tokens ? Expr(builder, tokens).convert(getElementTypeOrSelf(pairs))
                  : Value();
  }
  while (isa_and_present<nn::ReshapeOp>(op))
    op = op->getOperand(0).getDefiningOp();
  auto repeat = dyn_cast_if_present<nn::BroadcastOp>(op);
  Sizes shape{ids[0], ids[1], shapeOf(pairs)[1]};
  if (!repeat || shapeOf(repeat) != shape || variesAlong(repeat, 1))
    return {};
  if (repeat.getDims() == ArrayRef<int64_t>{0, 2} &&
      shapeOf(repeat.getInput()) == Sizes{shape[0], shape[2]})
    return repeat.getInput();
  return withoutDims({builder, repeat}, 1);
}

/// Builds the sum over the choices of an expression of pairs. The expression's
/// tensors all have a row for each pair, in whatever shape.
class ChoiceSum {
public:
  ChoiceSum(Operation *sum, nn::RoutedMatmulOp routed)
      : builder(sum), routed(routed), ids(shapeOf(routed.getIds())),
        element(nn::computeType(getElementTypeOrSelf(sum->getResult(0)))) {
    builder.inherit(nn::kFullPrecision, routed);
  }

  /// Returns the one routed matmul in which `pairs` is linear, or null. Nothing
  /// else may use the values in between.
  static nn::RoutedMatmulOp routedIn(Value pairs) {
    Operation *op = pairs.getDefiningOp();
    if (!op || !pairs.hasOneUse() ||
        !isa<FloatType>(getElementTypeOrSelf(pairs)))
      return nullptr;
    if (auto routed = dyn_cast<nn::RoutedMatmulOp>(op)) {
      nn::EinsumSpec spec(routed.getSpec());
      return spec.lhs[0] == 'p' && spec.result[0] == 'p' ? routed : nullptr;
    }
    if (isa<nn::ReshapeOp, nn::ConvertOp>(op))
      return routedIn(op->getOperand(0));
    if (!isa<nn::AddOp, nn::MulOp>(op))
      return nullptr;
    nn::RoutedMatmulOp left = routedIn(op->getOperand(0)),
                       right = routedIn(op->getOperand(1));
    nn::RoutedMatmulOp only = left && right ? nullptr : left ? left : right;
    if (!only || shapeOf(pairs).back() != shapeOf(only)[1])
      return nullptr;
    return isa<nn::AddOp>(op) || !variesAlong(op->getOperand(left ? 1 : 0),
                                              std::ssize(shapeOf(pairs)) - 1)
               ? only
               : nullptr;
  }

  /// `scale` has a number for each pair, or is null.
  Expr build(Value pairs, Value scale) {
    Operation *op = pairs.getDefiningOp();
    if (op == routed)
      return multiply(scale);
    if (op->getNumOperands() == 1)
      return build(op->getOperand(0), scale);
    unsigned side = routedIn(op->getOperand(0)) ? 0 : 1;
    Expr other(builder, op->getOperand(1 - side));
    if (isa<nn::MulOp>(op)) {
      Expr factor = perPair(withoutDims(other, other.rank() - 1));
      return build(op->getOperand(side),
                   scale ? factor * factor.with(scale) : factor);
    }
    Expr linear = build(op->getOperand(side), scale);
    return linear + scaled(other, scale)
                        .reshape({ids[0], ids[1], other.shape().back()})
                        .sum(1);
  }

  Expr perPair(Value numbers) {
    return Expr(builder, numbers).reshape({product(ids)}).convert(element);
  }

private:
  Expr scaled(Expr rows, Value scale) const {
    rows = rows.reshape({product(ids), rows.shape().back()}).convert(element);
    return scale ? rows * rows.with(scale).repeat(rows.shape(), 1) : rows;
  }

  Expr multiply(Value scale) {
    nn::EinsumSpec spec(routed.getSpec());
    Expr lhs(builder, routed.getLhs());
    auto sum = nn::RoutedMatmulOp::create(
        builder,
        dist::withShape(routed.getType(), {ids[0], shapeOf(routed)[1]}),
        nn::EinsumSpec::join(spec.lhs, spec.rhs,
                             "t" + spec.result.drop_front()),
        scale ? scaled(lhs, scale).convert(lhs.elementType()) : lhs,
        routed.getRhs(), routed.getIds());
    sum->setDiscardableAttrs(routed->getDiscardableAttrDictionary());
    sum->setLoc(routed.getLoc());
    return lhs.with(sum).convert(element);
  }

  SiblingBuilder builder;
  nn::RoutedMatmulOp routed;
  Sizes ids;
  Type element;
};

/// Returns the pairs that an op sums over the last dim but one, and their
/// weights if the op is an einsum.
std::pair<Value, Value> termsOf(Operation *op) {
  if (auto sum = dyn_cast<nn::ReduceOp>(op))
    if (sum.getReduction() == Reduction::Sum &&
        sum.getDims() == ArrayRef(sum.getType().getRank() - 1))
      return {sum.getInput(), {}};
  if (auto einsum = dyn_cast<nn::MatmulOp>(op)) {
    nn::EinsumSpec spec(einsum.getSpec());
    bool isSwapped = spec.lhs.size() < spec.rhs.size();
    StringRef rows = isSwapped ? spec.rhs : spec.lhs,
              weights = isSwapped ? spec.lhs : spec.rhs;
    if (rows.size() > 1 && weights == rows.drop_back() &&
        spec.result == (rows.drop_back(2) + rows.take_back()).str())
      return {op->getOperand(isSwapped ? 1 : 0),
              op->getOperand(isSwapped ? 0 : 1)};
  }
  return {};
}

} // namespace

void readTokenRows(nn::RoutedMatmulOp op) {
  SiblingBuilder builder(op);
  std::string spec = op.getSpec().str();
  for (auto [operand, letter] :
       {std::pair<unsigned, size_t>(0, 0), {1, spec.find(',') + 1}})
    if (Value tokens = spec[letter] == 'p'
                           ? tokenRowsOf(op.getOperand(operand),
                                         shapeOf(op.getIds()), builder)
                           : Value()) {
      op.setOperand(operand, tokens);
      spec[letter] = 't';
    }
  op.setSpec(spec);
}

void sumInRoutedMatmul(Operation *op) {
  auto [pairs, weights] = termsOf(op);
  nn::RoutedMatmulOp routed = pairs ? ChoiceSum::routedIn(pairs) : nullptr;
  if (!routed ||
      ArrayRef(shapeOf(pairs)).take_back(2) !=
          ArrayRef<Size>{shapeOf(routed.getIds())[1], shapeOf(routed)[1]})
    return;
  ChoiceSum sum(op, routed);
  Value result = op->getResult(0);
  result.replaceAllUsesWith(
      sum.build(pairs, weights ? sum.perPair(weights) : Value())
          .convert(getElementTypeOrSelf(result))
          .reshape(shapeOf(result)));
}

} // namespace distopt
