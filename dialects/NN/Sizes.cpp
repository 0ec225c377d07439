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
  return llvm::any_of(shapeOf(tensor), [&](Size size) {
    return dist::isDynamic(tensor.getParentBlock()->getParentOp(), size);
  });
}

static bool leavesSizeOpen(Operation *op) {
  auto countIn = [](Value tensor) {
    return llvm::count(shapeOf(tensor), kDynamic);
  };
  int64_t count = countIn(op->getResult(0));
  // One dim follows from the number of elements.
  if (isa<ReshapeOp>(op))
    return count > 1;
  return count > (isa<BroadcastOp, PadOp>(op) ? countIn(op->getOperand(0)) : 0);
}

// A dim that has a placeholder size or a formula causes no effect.
#define MAY_LEAVE_SIZES_OPEN(Op)                                               \
  void Op::getEffects(                                                         \
      SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {               \
    if (leavesSizeOpen(*this))                                                 \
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
  Size size = shapeOf(getInput())[getDim()];
  if (!size.isStatic() || dist::isDynamic(*this, size))
    return {};
  return DenseElementsAttr::get(getType(), size.value());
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

Rule NamedSizeOp::getRule() {
  return Rule::elementwise({}, 0, Rule::Linearity::None);
}

LogicalResult WithShapeOp::verify() {
  if (shapeOf(getShape())[0] != getType().getRank())
    return emitOpError("needs a size for each dim");
  return success();
}

Value WithShapeOp::decompose(ImplicitLocOpBuilder &) { return getInput(); }

} // namespace distopt::nn
