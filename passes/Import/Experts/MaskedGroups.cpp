// With `starts` for the ends shifted by one, the rows of JAX's form are
//
//   masked[g, r, k] = select(starts[g] <= r && r < ends[g], rows[r, k], 0)
//
// A product with a stack of matrices sums over g, and the gradient of that
// stack is a product of two masked operands that sums over r.

#include "MaskedGroups.h"

#include "ElementBounds.h"
#include "distopt/NN/EinsumSpec.h"

using namespace mlir;
using distopt::dist::shapeOf;
using distopt::nn::Expr;

namespace distopt {
namespace {

struct MaskedRows {
  Value rows, ends;
};

Value broadcastFrom(Value tensor, ArrayRef<int64_t> dims) {
  auto op = tensor.getDefiningOp<nn::BroadcastOp>();
  return op && op.getDims() == dims ? op.getInput() : Value();
}

/// Returns the vector that a comparison holds against each row's number.
Value boundIn(Value mask, nn::Comparison comparison, unsigned side) {
  auto op = mask.getDefiningOp<nn::CompareOp>();
  if (!op || op.getComparison() != comparison)
    return {};
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  return Expr(builder, op->getOperand(1 - side)).isIotaAlong(1)
             ? broadcastFrom(op->getOperand(side), 0)
             : Value();
}

bool startsWhere(Value starts, Value ends) {
  if (shapeOf(ends) == Sizes{1})
    return ElementBounds().ofAll(starts) == Bounds::of(0);
  auto joined = starts.getDefiningOp<nn::ConcatOp>();
  if (!joined || joined.getInputs().size() != 2)
    return false;
  auto earlier = joined.getInputs()[1].getDefiningOp<nn::SliceOp>();
  return earlier && earlier.getInput() == ends && earlier.getStarts()[0] == 0 &&
         earlier.getSteps()[0] == 1 &&
         shapeOf(joined.getInputs()[0]) == Sizes{1} &&
         ElementBounds().ofAll(joined.getInputs()[0]) == Bounds::of(0);
}

nn::SelectOp selectionOf(Value operand) {
  if (auto cast = operand.getDefiningOp<nn::ConvertOp>())
    operand = cast.getInput();
  auto select = operand.getDefiningOp<nn::SelectOp>();
  return select && select.getType().getRank() == 3 &&
                 broadcastFrom(select->getOperand(1), {1, 2})
             ? select
             : nullptr;
}

std::optional<MaskedRows> maskedRowsOf(Value operand) {
  nn::SelectOp select = selectionOf(operand);
  auto both =
      select ? select->getOperand(0).getDefiningOp<nn::AndOp>() : nullptr;
  if (!both || ElementBounds().ofAll(select->getOperand(2)) != Bounds::of(0))
    return std::nullopt;
  Value starts = boundIn(both.getLhs(), nn::Comparison::le, 0),
        ends = boundIn(both.getRhs(), nn::Comparison::lt, 1);
  if (!starts || !ends || !startsWhere(starts, ends))
    return std::nullopt;
  return MaskedRows{broadcastFrom(select->getOperand(1), {1, 2}), ends};
}

bool areEqualSums(Value one, Value other) {
  auto first = one.getDefiningOp<nn::CumsumOp>(),
       second = other.getDefiningOp<nn::CumsumOp>();
  return one == other ||
         (first && second && first.getInput() == second.getInput());
}

} // namespace

bool mayHaveMaskedGroups(nn::MatmulOp op) {
  return selectionOf(op.getLhs()) &&
         isa<FloatType>(op.getType().getElementType());
}

void raiseMaskedGroups(nn::MatmulOp op) {
  std::optional<MaskedRows> left = maskedRowsOf(op.getLhs()),
                            right = maskedRowsOf(op.getRhs());
  nn::EinsumSpec spec(op.getSpec());
  if (!mayHaveMaskedGroups(op) || !left || spec.rhs.size() != 3 ||
      spec.rhs[0] != spec.lhs[0])
    return;
  char group = spec.lhs[0], row = spec.lhs[1], own = spec.lhs[2];
  std::string grouped;
  if (right && areEqualSums(left->ends, right->ends) && spec.rhs[1] == row &&
      spec.rhs[2] != own && spec.result == std::string{group, own, spec.rhs[2]})
    grouped = "pk,pn->*kn";
  for (int inner : {1, 2})
    if (char other = spec.rhs[3 - inner];
        spec.rhs[inner] == own && other != row &&
        spec.result == std::string{row, other})
      grouped = inner == 1 ? "pk,*kn->pn" : "pk,*nk->pn";
  if (grouped.empty())
    return;

  dist::InheritingBuilder builder(op);
  Type element = getElementTypeOrSelf(op.getLhs());
  Value lhs = Expr(builder, left->rows).convert(element);
  Value rhs =
      Expr(builder, op.getType().getRank() == 3 ? right->rows : op.getRhs())
          .convert(element);
  auto raised = nn::GroupedMatmulOp::create(
      builder, op.getType(), grouped, lhs, rhs,
      Expr(builder, left->ends).convert(builder.getI64Type()), Value(),
      IntegerAttr());
  raised->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  op.replaceAllUsesWith(raised.getResult());
  op.erase();
}

} // namespace distopt
