#include "Converters.h"

using namespace mlir;

namespace distopt::stablehlo {

bool Converters::supports(Operation *op) const {
  return table.contains(op->getName().getStringRef());
}

bool Converters::isElementwise(Operation *op) const {
  return supports(op) && table.at(op->getName().getStringRef()).isElementwise;
}

FailureOr<Values> Converters::convert(ForeignOp op) const {
  return convertAs(op.op->getName().getStringRef(), op);
}

FailureOr<Values> Converters::convertAs(StringRef name, ForeignOp op) const {
  const Converter &converter = table.at(name);
  if (op.requireOperands(converter.numOperands, converter.elements) ||
      op.requireResults(converter.numResults))
    return failure();
  if (converter.isElementwise &&
      op.op->getNumOperands() > converter.numOperands)
    return op.refuse("has too many operands");
  FailureOr<Values> results = converter.build(op);
  if (succeeded(results) &&
      ValueRange(*results).getTypes() != op.op->getResultTypes())
    return op.refuse("has results whose types do not follow from its operands");
  return results;
}

} // namespace distopt::stablehlo
