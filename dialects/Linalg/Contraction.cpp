#include "Models.h"

using namespace mlir;

namespace distopt::structured {

bool GenericAsContraction::isContraction(Operation *op) const {
  return structured::isContraction(cast<linalg::GenericOp>(op));
}

/// The body widens each element again, before it multiplies the two.
void GenericAsContraction::narrowOperands(Operation *op, Value lhs,
                                          Value rhs) const {
  op->setOperands(0, 2, {lhs, rhs});
  Block *body = cast<linalg::GenericOp>(op).getBody();
  auto builder = ImplicitLocOpBuilder::atBlockBegin(op->getLoc(), body);
  for (BlockArgument element : body->getArguments().take_front(2)) {
    Type wide = element.getType();
    element.setType(getElementTypeOrSelf(lhs));
    auto widened = arith::ExtFOp::create(builder, wide, element);
    element.replaceAllUsesExcept(widened, widened);
  }
}

} // namespace distopt::structured
