#include "Views.h"

#include "passes/Analysis/TensorExpression.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using distopt::dist::shapeOf;
using distopt::nn::Expr;

namespace distopt {

static bool isPlainView(Operation *op) {
  return isa_and_present<nn::TransposeOp, nn::ReshapeOp, nn::BroadcastOp>(op) &&
         operandDimsOf(
             op, nn::otherDims(std::ssize(shapeOf(op->getResult(0))), {}));
}

static bool isFloatCast(Operation *op) {
  return isa_and_present<nn::ConvertOp>(op) &&
         isa<FloatType>(getElementTypeOrSelf(op->getOperand(0))) &&
         isa<FloatType>(getElementTypeOrSelf(op->getResult(0)));
}

/// Follows `dims` back through the ops for which `passes` holds.
static std::pair<Value, SmallVector<int64_t>>
traceBack(Value tensor, SmallVector<int64_t> dims,
          function_ref<bool(Operation *)> passes) {
  for (; passes(tensor.getDefiningOp());
       tensor = tensor.getDefiningOp()->getOperand(0))
    dims = operandDimsOf(tensor.getDefiningOp(), dims)->front();
  llvm::erase_if(dims, [&](int64_t dim) { return shapeOf(tensor)[dim] == 1; });
  return {tensor, dims};
}

Value rootOf(Value tensor) { return traceBack(tensor, {}, isPlainView).first; }

SmallVector<int64_t> rootDimsOf(Value tensor, int64_t dim) {
  return traceBack(tensor, {dim}, isPlainView).second;
}

Expr viewLike(Expr tensor, Value other) {
  Operation *view = Value(tensor).getDefiningOp();
  if (!isPlainView(view))
    return tensor.with(other);
  Expr operand = viewLike(tensor.with(view->getOperand(0)), other);
  Operation *copy = tensor.getBuilder().clone(*view);
  copy->setOperand(0, operand);
  copy->getResult(0).setType(tensor.type().clone(operand.elementType()));
  return tensor.with(copy->getResult(0));
}

bool isSameView(Value one, Value other) {
  auto passes = [](Operation *op) {
    return isPlainView(op) || isFloatCast(op);
  };
  return shapeOf(one) == shapeOf(other) &&
         llvm::all_of(llvm::seq(std::ssize(shapeOf(one))), [&](int64_t dim) {
           return traceBack(one, {dim}, passes) ==
                  traceBack(other, {dim}, passes);
         });
}

static std::optional<double> constantOf(Value tensor, int depth) {
  Operation *op = rootOf(tensor).getDefiningOp();
  if (auto constant = dyn_cast_if_present<nn::ConstantOp>(op)) {
    auto splat = dyn_cast<SplatElementsAttr>(constant.getValue());
    if (splat && isa<FloatType>(splat.getElementType()))
      return splat.getSplatValue<FloatAttr>().getValueAsDouble();
    if (!splat)
      return std::nullopt;
    APInt bits = splat.getSplatValue<APInt>();
    return bits.roundToDouble(/*isSigned=*/bits.getBitWidth() > 1);
  }
  if (depth == 0 ||
      !isa_and_present<nn::ConvertOp, nn::NegOp, nn::SqrtOp, nn::RsqrtOp,
                       nn::AddOp, nn::SubOp, nn::MulOp, nn::DivOp, nn::PowOp>(
          op))
    return std::nullopt;
  std::optional<double> x = constantOf(op->getOperands().front(), depth - 1),
                        y = op->getNumOperands() == 1
                                ? x
                                : constantOf(op->getOperand(1), depth - 1);
  if (!x || !y)
    return std::nullopt;
  double exact = TypeSwitch<Operation *, double>(op)
                     .Case([&](nn::NegOp) { return -*x; })
                     .Case([&](nn::SqrtOp) { return std::sqrt(*x); })
                     .Case([&](nn::RsqrtOp) { return 1 / std::sqrt(*x); })
                     .Case([&](nn::AddOp) { return *x + *y; })
                     .Case([&](nn::SubOp) { return *x - *y; })
                     .Case([&](nn::MulOp) { return *x * *y; })
                     .Case([&](nn::DivOp) { return *x / *y; })
                     .Case([&](nn::PowOp) { return std::pow(*x, *y); })
                     .Default(*x);
  Type element = getElementTypeOrSelf(tensor);
  if (isa<FloatType>(element))
    return FloatAttr::get(element, exact).getValueAsDouble();
  if (element.isInteger(1))
    return exact != 0 ? 1 : 0;
  return exact == std::trunc(exact) &&
                 std::abs(exact) <
                     std::ldexp(1, element.getIntOrFloatBitWidth() - 1)
             ? std::optional(exact)
             : std::nullopt;
}

std::optional<double> constantOf(Value tensor) { return constantOf(tensor, 6); }

/// If a reshape merges two dims into `dim`, and only repeats along the second,
/// returns that second dim of its operand.
static std::optional<int64_t> repeatedDimOf(Value tensor, int64_t dim) {
  auto reshape = tensor.getDefiningOp<nn::ReshapeOp>();
  auto dims = operandDimsOf(reshape, dim);
  if (!dims || dims->front().size() != 2)
    return std::nullopt;
  Sizes inner = shapeOf(reshape.getInput());
  int64_t head = dims->front()[0], copy = dims->front()[1];
  return inner[head] * inner[copy] == shapeOf(tensor)[dim] &&
                 !variesAlong(reshape.getInput(), copy)
             ? std::optional(copy)
             : std::nullopt;
}

/// Returns the tensor with each repeated head once, or else as it is.
static Expr withoutRepeatedHeads(Expr tensor) {
  int64_t heads = tensor.rank() - 3;
  Sizes shape = tensor.shape();
  if (!variesAlong(tensor, heads)) {
    shape[heads] = 1;
    return withoutDims(tensor, heads).reshape(shape);
  }
  int64_t dim = heads;
  Value source = tensor;
  while (!repeatedDimOf(source, dim)) {
    Operation *op = source.getDefiningOp();
    auto dims = isPlainView(op) || isFloatCast(op) ? operandDimsOf(op, dim)
                                                   : std::nullopt;
    if (!dims || dims->front().size() != 1 ||
        shapeOf(op->getOperand(0))[dims->front()[0]] != shape[heads])
      return tensor;
    source = op->getOperand(0);
    dim = dims->front()[0];
  }
  Expr grouped = tensor.with(source.getDefiningOp()->getOperand(0));
  int64_t copy = *repeatedDimOf(source, dim);
  Size distinct = shape[heads] / grouped.shape()[copy];
  return changeAlong(tensor, heads, distinct, 0, [&](Expr merged, int64_t own) {
    Sizes fewer = merged.shape();
    fewer[own] = distinct;
    return withoutDims(grouped, copy).reshape(fewer);
  });
}

void shareRepeatedHeads(Expr &key, Expr &value) {
  int64_t heads = key.rank() - 3;
  Expr keys = withoutRepeatedHeads(key), values = withoutRepeatedHeads(value);
  if (keys.shape()[heads] != values.shape()[heads])
    return;
  key = keys;
  value = values;
}

} // namespace distopt
