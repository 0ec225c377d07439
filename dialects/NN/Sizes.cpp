// `nn.size`, the shape assertion `nn.with_shape`, and the ops that leave the
// size of a dynamic dim open. For example, two `nn.iota` of `tensor<?xi64>`
// look alike, but their users may give them different lengths. Each therefore
// claims to allocate its result, which keeps CSE from merging the two.

#include "Sizes.h"

#include "distopt/NN/ElementTypes.h"
#include "distopt/NN/NN.h"

using namespace mlir;
using distopt::dist::shapeOf;

namespace distopt::nn {

bool hasDynamicDim(Value tensor) {
  return llvm::any_of(shapeOf(tensor), [&](int64_t size) {
    return dist::isDynamic(tensor.getParentBlock()->getParentOp(), size);
  });
}

static bool leavesOpen(Operation *op, function_ref<bool(int64_t)> isDynamic) {
  auto countIn = [&](Value tensor) {
    return llvm::count_if(cast<ShapedType>(tensor.getType()).getShape(),
                          isDynamic);
  };
  int64_t count = countIn(op->getResult(0));
  // One dim follows from the number of elements.
  if (isa<ReshapeOp>(op))
    return count > 1;
  return count > (isa<BroadcastOp, PadOp>(op) ? countIn(op->getOperand(0)) : 0);
}

bool leavesSizesOpen(Operation *op) {
  return isa<IotaOp, ReshapeOp, BroadcastOp, DynamicSliceOp, PadOp,
             ScatterAddOp, RandomOp>(op) &&
         leavesOpen(op,
                    [&](int64_t size) { return dist::isDynamic(op, size); });
}

// Our own passes see placeholder sizes in place of dynamic dims, and so see no
// effect.
#define MAY_LEAVE_SIZES_OPEN(Op)                                               \
  void Op::getEffects(                                                         \
      SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {               \
    if (leavesOpen(*this, ShapedType::isDynamic))                              \
      effects.emplace_back(MemoryEffects::Allocate::get(),                     \
                           (*this)->getOpResult(0));                           \
  }

MAY_LEAVE_SIZES_OPEN(IotaOp)
MAY_LEAVE_SIZES_OPEN(ReshapeOp)
MAY_LEAVE_SIZES_OPEN(BroadcastOp)
MAY_LEAVE_SIZES_OPEN(DynamicSliceOp)
MAY_LEAVE_SIZES_OPEN(PadOp)
MAY_LEAVE_SIZES_OPEN(ScatterAddOp)
MAY_LEAVE_SIZES_OPEN(RandomOp)
#undef MAY_LEAVE_SIZES_OPEN

LogicalResult SizeOp::verify() {
  if (getDim() >= shapeOf(getInput()).size())
    return emitOpError("needs a dim of its input");
  return success();
}

OpFoldResult SizeOp::fold(FoldAdaptor) {
  int64_t size = shapeOf(getInput())[getDim()];
  if (dist::isDynamic(*this, size))
    return {};
  return DenseElementsAttr::get(getType(), size);
}

/// The shards' sizes add up to the dim's size, so the dim is a reduced factor.
Rule SizeOp::getRule() {
  Rule rule = Rule::elementwise(shapeOf(getInput()), 1, Rule::Linearity::None);
  rule.results = {{}};
  for (Rule::SizedFactor &factor : rule.factors)
    factor.kind = Rule::Kind::Taken;
  rule.factors[getDim()].kind = Rule::Kind::Reduced;
  return rule;
}

LogicalResult WithShapeOp::verify() {
  if (shapeOf(getShape())[0] != getType().getRank())
    return emitOpError("needs a size for each dim");
  return success();
}

Value WithShapeOp::decompose(ImplicitLocOpBuilder &) { return getInput(); }

} // namespace distopt::nn
