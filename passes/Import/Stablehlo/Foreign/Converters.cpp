#include "Converters.h"

using namespace mlir;

namespace distopt::stablehlo {

bool Converters::supports(Operation *op) const {
  return table.contains(op->getName().getStringRef());
}

bool Converters::isElementwise(Operation *op) const {
  return supports(op) && table.at(op->getName().getStringRef()).isElementwise;
}

/// Gives the result the shape that all operands but the scalars have.
static ParseResult shareOneShape(ForeignOp op) {
  std::optional<Sizes> common;
  for (Value operand : op.op->getOperands()) {
    Sizes own = dist::shapeOf(operand);
    if (own.empty())
      continue;
    if (common && op.converters.ties.require(*common, own))
      return failure();
    op.refine(*(common = own));
  }
  return success();
}

FailureOr<Values> Converters::convert(ForeignOp op) const {
  return convertAs(op.op->getName().getStringRef(), op);
}

FailureOr<Values> Converters::convertAs(StringRef name, ForeignOp op) const {
  const Converter &converter = table.at(name);
  if (op.requireOperands(converter.numOperands, converter.elements) ||
      op.requireResults(converter.numResults) ||
      (converter.isElementwise && shareOneShape(op)))
    return failure();
  if (converter.isElementwise &&
      op.op->getNumOperands() > converter.numOperands)
    return op.refuse("has too many operands");
  FailureOr<Values> results = converter.build(op);
  if (failed(results))
    return failure();
  for (auto [result, built] : llvm::zip(op.op->getResults(), *results))
    op.refine(dist::shapeOf(built), result.getResultNumber());
  if (ValueRange(*results).getTypes() != op.op->getResultTypes())
    return op.refuse("has results whose types do not follow from its operands");
  return results;
}

} // namespace distopt::stablehlo
