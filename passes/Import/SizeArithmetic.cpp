#include "SizeArithmetic.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace distopt {

std::optional<Shape> evaluateSizes(Value value,
                                   function_ref<Shape(Value)> shapeOf) {
  constexpr int64_t kMostElements = 64;
  Operation *op = value.getDefiningOp();
  if (!op || !getElementTypeOrSelf(value).isInteger() ||
      product(dist::shapeOf(value)) > kMostElements)
    return std::nullopt;
  if (auto size = dyn_cast<nn::SizeOp>(op)) {
    int64_t found = shapeOf(size.getInput())[size.getDim()];
    return found == kDynamic ? std::nullopt : std::optional(Shape{found});
  }
  Shape all;
  if (auto constant = dyn_cast<nn::ConstantOp>(op)) {
    for (const APInt &element : constant.getValue().getValues<APInt>())
      all.push_back(element.getSExtValue());
    return all;
  }
  for (Value operand : op->getOperands()) {
    std::optional<Shape> elements = evaluateSizes(operand, shapeOf);
    if (!elements)
      return std::nullopt;
    llvm::append_range(all, *elements);
  }
  if (isa<nn::ConvertOp, nn::ReshapeOp, nn::ConcatOp>(op) ||
      (isa<nn::BroadcastOp>(op) && product(dist::shapeOf(value)) == 1))
    return all;
  if (all.size() != 2 || op->getNumOperands() != 2)
    return std::nullopt;
  APInt x(64, all[0], /*isSigned=*/true), y(64, all[1], /*isSigned=*/true);
  return TypeSwitch<Operation *, std::optional<Shape>>(op)
      .Case([&](nn::AddOp) { return Shape{(x + y).getSExtValue()}; })
      .Case([&](nn::SubOp) { return Shape{(x - y).getSExtValue()}; })
      .Case([&](nn::MulOp) { return Shape{(x * y).getSExtValue()}; })
      .Case([&](nn::DivOp) {
        return Shape{y == 0 ? -1 : x.sdiv(y).getSExtValue()};
      })
      .Case([&](nn::MaxOp) { return Shape{std::max(all[0], all[1])}; })
      .Case([&](nn::MinOp) { return Shape{std::min(all[0], all[1])}; })
      .Default([](Operation *) { return std::nullopt; });
}

} // namespace distopt
