#include "ShapeAssertions.h"

#include "passes/Analysis/ShapeAssertions.h"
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
        test->getName().getStringRef() != "stablehlo.compare" ||
        keywordOf(test, "comparison_direction") != "EQ")
      continue;
    ImplicitLocOpBuilder builder(op.getLoc(), &op);
    Value a = test->getOperand(0), b = test->getOperand(1);
    // With its remainder known, a quotient gives the dividend back.
    if (auto call = a.getDefiningOp<func::CallOp>();
        takesTwoSizes(call) && call.getCallee().starts_with("divmod") &&
        call.getResultTypes() == call.getOperandTypes() &&
        a == call.getResult(1)) {
      Expr quotient(builder, call.getResult(0));
      a = quotient * quotient.with(call.getOperand(1)) + quotient.with(b);
      b = call.getOperand(0);
    }
    holders.push_back(nn::SubOp::create(builder, a, b));
  }
}

void ShapeAssertions::dropAssertions() {
  main.walk([](Operation *op) {
    if (isShapeAssertion(op))
      op->erase();
  });
}

void ShapeAssertions::apply() {
  applyShapeAssertions(
      main, llvm::map_to_vector(holders, [](Operation *holder) {
        return std::pair(holder->getOperand(0), holder->getOperand(1));
      }));
  for (Operation *holder : std::exchange(holders, {}))
    holder->erase();
}

} // namespace distopt::stablehlo
