// Rewrites the reductions that NCCL cannot do as the program means them. NCCL
// has no 16-bit integers, so those are widened. Its maximum and minimum of
// floats may drop a NaN, so the floats are reduced as integers of the same
// order, in which a NaN is the integer that wins.

#include "distopt/NN/Expr.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Comparison;
using distopt::nn::Expr;

namespace distopt {

#define GEN_PASS_DEF_LEGALIZEFORNCCL
#include "distopt/Passes/Passes.h.inc"

namespace {

Expr integersLike(Expr x, const APInt &value) {
  return Expr::splat(x.getBuilder(), x.type(),
                     IntegerAttr::get(x.elementType(), value));
}

/// Turns the bits of floats into integers of the same order, and back.
Expr mirrorNegatives(Expr bits) {
  Value magnitude = integersLike(
      bits, APInt::getSignedMaxValue(bits.type().getElementTypeBitWidth()));
  return bits.compare(Comparison::lt, 0)
      .select(bits.apply<nn::XorOp>(magnitude), bits);
}

/// Encodes floats as integers of the same order. A NaN becomes the integer that
/// wins the reduction, and both ends of the range decode as NaN.
Expr toOrderedIntegers(Expr floats, Reduction reduction) {
  unsigned width = floats.type().getElementTypeBitWidth();
  Expr keys = mirrorNegatives(
      floats.bitcast(floats.getBuilder().getIntegerType(width)));
  APInt winner = reduction == Reduction::Max ? APInt::getSignedMaxValue(width)
                                             : APInt::getSignedMinValue(width);
  return floats.compare(Comparison::ne, floats)
      .select(integersLike(keys, winner), keys);
}

void legalize(Operation *call, Reduction reduction) {
  Value result = call->getResult(0);
  Type element = getElementTypeOrSelf(result);
  bool dropsNan = isa<FloatType>(element) && reduction != Reduction::Sum;
  if (!dropsNan && !element.isInteger(16))
    return;

  InheritingBuilder builder(call);
  Type wide = element;
  if (element.getIntOrFloatBitWidth() == 16)
    wide = dropsNan ? Type(builder.getF32Type()) : builder.getI32Type();
  Expr sent = Expr(builder, call->getOperand(0)).convert(wide);
  if (dropsNan)
    sent = toOrderedIntegers(sent, reduction);

  Operation *legal = builder.clone(*call);
  legal->setOperand(0, sent);
  legal->getResult(0).setType(
      cast<RankedTensorType>(result.getType()).clone(sent.elementType()));
  Expr received(builder, legal->getResult(0));
  if (dropsNan)
    received = mirrorNegatives(received).bitcast(wide);
  result.replaceAllUsesWith(received.convert(element));
  call->erase();
}

struct LegalizeForNcclPass
    : ModulePass<impl::LegalizeForNcclBase<LegalizeForNcclPass>> {
  LogicalResult run(ModuleOp module) override {
    if (failed(requirePrograms(module, /*pruned=*/true)))
      return failure();
    module.walk([](Operation *op) {
      if (auto allReduce = dyn_cast<AllReduceOp>(op))
        legalize(op, allReduce.getReduction());
      else if (auto reduceScatter = dyn_cast<ReduceScatterOp>(op))
        legalize(op, reduceScatter.getReduction());
    });
    return success();
  }
};

} // namespace
} // namespace distopt
