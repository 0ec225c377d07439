#include "ShapeAssertions.h"

#include "passes/Analysis/SizeArithmetic.h"
#include "passes/Import/Stablehlo/Foreign/ForeignOp.h"

using namespace mlir;

namespace distopt::stablehlo {

static bool isShapeAssertion(Operation *op) {
  auto target = op->getAttrOfType<StringAttr>("call_target_name");
  return target && target == "shape_assertion" && op->use_empty();
}

/// Whether the op takes two sizes, as JAX types them.
static bool takesTwoSizes(Operation *op) {
  if (!op || op->getNumOperands() != 2)
    return false;
  auto type = dyn_cast<RankedTensorType>(op->getOperand(0).getType());
  return type && type.getRank() == 0 && type == op->getOperand(1).getType() &&
         (type.getElementType().isSignlessInteger(32) ||
          type.getElementType().isSignlessInteger(64));
}

ShapeAssertions::ShapeAssertions(func::FuncOp main) : main(main) {
  for (Operation &op : main.front()) {
    if (!isShapeAssertion(&op) || op.getNumOperands() == 0)
      continue;
    Operation *test = op.getOperand(0).getDefiningOp();
    if (!takesTwoSizes(test) ||
        test->getName().getStringRef() != "stablehlo.compare")
      continue;
    StringRef direction = keywordOf(test, "comparison_direction");
    if (!llvm::is_contained({"EQ", "GE", "LE"}, direction))
      continue;
    ImplicitLocOpBuilder builder(op.getLoc(), &op);
    Value a = test->getOperand(0), b = test->getOperand(1);
    if (direction == "LE")
      std::swap(a, b);
    holders[nn::SubOp::create(builder, a, b)] = direction == "EQ";
  }
}

void ShapeAssertions::dropAssertions() {
  main.walk([](Operation *op) {
    if (isShapeAssertion(op))
      op->erase();
  });
}

LogicalResult ShapeAssertions::apply(Operation *op, Ties &ties) {
  if (!holders.contains(op))
    return success();
  bool isEquality = holders.at(op);
  std::optional<Sizes> difference = evaluateSizes(op->getResult(0));
  Location place = op->getLoc();
  holders.erase(op);
  op->erase();
  if (!difference)
    return success();
  Size excess = difference->front();
  if (isEquality ? !ties.equate(excess, 0) : isKnownLess(excess, 0))
    return emitError(place, "the arguments' shapes do not fit the symbolic "
                            "shapes that the program was exported with");
  if (!isEquality)
    assumeAtMost(0, excess);
  return success();
}

} // namespace distopt::stablehlo
