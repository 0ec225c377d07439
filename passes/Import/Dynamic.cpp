// The ops that JAX emits for shapes with symbols. Dynamic dims have stand-ins
// here, so each op is its static twin and a promise about its result's shape.

#include "ForeignOp.h"
#include "SizeArithmetic.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt {

static Shape numbersOf(ForeignOp op, size_t operand) {
  std::optional<Shape> numbers =
      evaluateSizes(op.operand(operand), dist::shapeOf);
  if (!numbers || numbers->size() != op.shape().size())
    throw Error(
        "needs an operand ", operand,
        " with a number for each dim that follows from the shapes alone");
  return *numbers;
}

/// Dynamic dims must stay as they are, since a slice's starts are numbers.
static Expr slice(ForeignOp op) {
  Expr x = op.operand(0);
  Shape starts = numbersOf(op, 1), limits = numbersOf(op, 2),
        steps = numbersOf(op, 3);
  for (auto [start, limit, step, size] :
       llvm::zip(starts, limits, steps, op.shape()))
    if (step < 1 || start < 0 || limit < start ||
        ceilDiv(limit - start, step) != size)
      throw Error("is supported only where it leaves dynamic dims as they are");
  return x.slice(op.shape(), starts, steps);
}

void addDynamicConverters(Converters &converters) {
  auto addTwin = [&](StringRef name, StringRef twin, size_t shapeOperand) {
    addConverter(
        converters, name, [&converters, twin, shapeOperand](ForeignOp op) {
          return WithShapeOp::create(op.builder, converters.at(twin)(op)[0],
                                     op.operand(shapeOperand));
        });
  };
  addTwin("dynamic_broadcast_in_dim", "stablehlo.broadcast_in_dim", 1);
  addTwin("dynamic_reshape", "stablehlo.reshape", 1);
  addTwin("dynamic_iota", "stablehlo.iota", 0);
  addConverter(converters, "real_dynamic_slice", slice);
  addConverter(converters, "get_dimension_size", [](ForeignOp op) {
    Expr x = op.operand(0);
    auto type = RankedTensorType::get({}, op.builder.getI64Type());
    return x
        .with(SizeOp::create(op.builder, type, x,
                             op.dims("dimension", x.rank()).at(0)))
        .convert(op.type().getElementType());
  });
}

void dropShapeAssertions(Operation *root) {
  root->walk([](Operation *op) {
    auto target = op->getAttrOfType<StringAttr>("call_target_name");
    if (target && target == "shape_assertion" && op->use_empty())
      op->erase();
  });
}

} // namespace distopt
