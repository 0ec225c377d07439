#include "distopt/Exec/Scalars.h"
#include "distopt/Exec/Exec.h"

using namespace mlir;

namespace distopt::exec {

Value buildConstant(ImplicitLocOpBuilder &builder, TypedAttr value) {
  if (Type type = nn::computeType(value.getType()); type != value.getType())
    value = FloatAttr::get(type, cast<FloatAttr>(value).getValueAsDouble());
  return arith::ConstantOp::create(builder, value);
}

Value buildConstant(ImplicitLocOpBuilder &builder, Type type, double value) {
  return buildConstant(builder, nn::scalarAttr(type, value));
}

Value buildInteger(ImplicitLocOpBuilder &builder, Size value) {
  if (!value.isStatic())
    return SizeOp::create(builder, builder.getI64Type(), value);
  return arith::ConstantOp::create(builder, builder.getI64IntegerAttr(value));
}

template <typename FloatOp, typename IntegerOp, typename BoolOp>
static Value buildByType(ImplicitLocOpBuilder &builder, Value lhs, Value rhs) {
  if (isa<FloatType>(lhs.getType()))
    return FloatOp::create(builder, lhs, rhs);
  if (lhs.getType().isInteger(1))
    return BoolOp::create(builder, lhs, rhs);
  return IntegerOp::create(builder, lhs, rhs);
}

Value buildCombine(ImplicitLocOpBuilder &builder, Reduction reduction,
                   Value lhs, Value rhs) {
  using namespace arith;
  if (reduction == Reduction::Sum)
    return buildByType<AddFOp, AddIOp, OrIOp>(builder, lhs, rhs);
  if (reduction == Reduction::Max)
    return buildByType<MaximumFOp, MaxSIOp, OrIOp>(builder, lhs, rhs);
  return buildByType<MinimumFOp, MinSIOp, AndIOp>(builder, lhs, rhs);
}

Value buildProduct(ImplicitLocOpBuilder &builder, Value lhs, Value rhs) {
  using namespace arith;
  return buildByType<MulFOp, MulIOp, AndIOp>(builder, lhs, rhs);
}

Value buildFloatCast(ImplicitLocOpBuilder &builder, Value value, Type type) {
  if (value.getType() == type)
    return value;
  if (value.getType().getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth())
    return arith::ExtFOp::create(builder, type, value);
  // The 16-bit floats convert only from and to f32.
  value = nn::computeType(type) == type
              ? value
              : buildFloatCast(builder, value, nn::computeType(type));
  return arith::TruncFOp::create(builder, type, value);
}

Value buildClamp(ImplicitLocOpBuilder &builder, Value value, Size last) {
  value = arith::MinSIOp::create(builder, value, buildInteger(builder, last));
  return arith::MaxSIOp::create(builder, value, buildInteger(builder, 0));
}

} // namespace distopt::exec
