// The ops that speak of sizes.

#include "Sizes.h"

#include "distopt/Exec/KernelBuilder.h"
#include "distopt/Exec/Scalars.h"
#include "distopt/NN/NN.h"

using namespace mlir;
using distopt::dist::shapeOf;

namespace distopt::nn {

bool hasDynamicDim(Value tensor) {
  return llvm::any_of(shapeOf(tensor), [&](int64_t size) {
    return dist::isDynamic(tensor.getParentBlock()->getParentOp(), size);
  });
}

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

/// The sizes of the blocks add up to that of the dim.
Rule SizeOp::getRule() {
  Rule rule = Rule::elementwise(shapeOf(getInput()), 1, Rule::Linearity::None);
  rule.results = {{}};
  for (Rule::SizedFactor &factor : rule.factors)
    factor.kind = Rule::Kind::Taken;
  rule.factors[getDim()].kind = Rule::Kind::Reduced;
  return rule;
}

Value SizeOp::buildElement(exec::KernelBuilder &kernel, const exec::Indices &) {
  return exec::buildInteger(kernel.body(), shapeOf(getInput())[getDim()]);
}

LogicalResult WithShapeOp::verify() {
  if (shapeOf(getShape())[0] != getType().getRank())
    return emitOpError("needs a size for each dim");
  return success();
}

Value WithShapeOp::decompose(ImplicitLocOpBuilder &) { return getInput(); }

} // namespace distopt::nn
