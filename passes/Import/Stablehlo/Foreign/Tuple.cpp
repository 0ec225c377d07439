#include "Tuple.h"

#include "Converters.h"

using namespace mlir;

namespace distopt::stablehlo {

ParseResult readTuple(ForeignOp op, size_t first, Tuple &tuple) {
  size_t count = op.op->getNumResults();
  if (op.requireResults(1) || op.requireOperands(first + count))
    return failure();
  Sizes shape = op.operand(first).shape();
  for (size_t number = 0; number < count; ++number) {
    Expr operand = op.operand(first + number);
    if (op.converters.ties.require(shape, operand.shape()))
      return failure();
    if (operand.shape() != shape)
      return op.refuse("needs operands of one shape, not ", toString(shape),
                       " and ", toString(operand.shape()));
    tuple.push_back(operand.convert(op.type(number).getElementType()));
  }
  return success();
}

ParseResult readScalars(ForeignOp op, size_t first, Tuple &scalars) {
  if (readTuple(op, first, scalars))
    return failure();
  if (scalars[0].rank() != 0)
    return op.refuse("needs scalars, not tensors of shape ",
                     toString(scalars[0].shape()));
  return success();
}

Values valuesOf(const Tuple &tuple) { return {tuple.begin(), tuple.end()}; }

Tuple broadcast(const Tuple &scalars, const Sizes &shape) {
  return llvm::map_to_vector<2>(
      scalars, [&](Expr scalar) { return scalar.broadcast(shape); });
}

Tuple select(Expr condition, const Tuple &ifTrue, const Tuple &ifFalse) {
  Tuple chosen;
  for (auto [first, second] : llvm::zip(ifTrue, ifFalse))
    chosen.push_back(condition.select(first, second));
  return chosen;
}

} // namespace distopt::stablehlo
