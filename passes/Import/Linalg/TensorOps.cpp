// Replaces the ops that come with `linalg` but have no indexing maps.

#include "Nest.h"
#include "Replacements.h"
#include "distopt/Exec/Exec.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;
using distopt::nn::Expr;

namespace distopt::structured {
namespace {

/// Returns numbers that `checkConstants` has seen to be constants.
Shape constantsOf(ArrayRef<OpFoldResult> values) {
  Shape numbers;
  for (OpFoldResult value : values)
    numbers.push_back(getConstantIntValue(value).value_or(0));
  return numbers;
}

/// Whether a slice's offsets go into attributes, and not into operands.
bool needsConstantOffsets(OffsetSizeAndStrideOpInterface slice) {
  return getConstantIntValues(slice.getMixedOffsets()) ||
         !slice.hasUnitStride();
}

/// Checks the operands that `nn` takes as attributes.
LogicalResult checkConstants(Operation *op) {
  auto require = [&](ArrayRef<OpFoldResult> values,
                     const char *what) -> ParseResult {
    if (getConstantIntValues(values))
      return success();
    return op->emitOpError("needs ") << what << " that are constants";
  };
  if (isa<tensor::ExtractSliceOp, tensor::InsertSliceOp>(op)) {
    auto slice = cast<OffsetSizeAndStrideOpInterface>(op);
    return failure(require(slice.getMixedSizes(), "sizes") ||
                   require(slice.getMixedStrides(), "strides") ||
                   (needsConstantOffsets(slice) &&
                    require(slice.getMixedOffsets(), "offsets")));
  }
  auto pad = dyn_cast<tensor::PadOp>(op);
  if (!pad)
    return success();
  SmallVector<OpFoldResult> amounts = pad.getMixedLowPad();
  amounts.append(pad.getMixedHighPad());
  if (require(amounts, "amounts"))
    return failure();
  if (llvm::any_of(constantsOf(amounts), [](int64_t by) { return by < 0; }))
    return op->emitOpError(
        "cannot pad by a negative amount; use tensor.extract_slice");
  return success();
}

/// Returns the scalars that the op's replacement computes. The sizes of a
/// reshape or of an empty tensor are in its type already.
SmallVector<Value> scalarsOf(Operation *op) {
  SmallVector<Value> scalars;
  if (isa<tensor::EmptyOp, tensor::ExpandShapeOp>(op))
    return scalars;
  for (Value operand : op->getOperands())
    if (!isa<ShapedType>(operand.getType()))
      scalars.push_back(operand);
  if (isa<tensor::GenerateOp, tensor::PadOp>(op))
    scalars.push_back(op->getRegion(0).front().getTerminator()->getOperand(0));
  return scalars;
}

class TensorOpReplacer {
public:
  TensorOpReplacer(ImplicitLocOpBuilder &builder, Operation *op)
      : builder(builder), op(op),
        type(cast<RankedTensorType>(op->getResult(0).getType())),
        shape(type.getShape().vec()) {}

  /// Returns null after it has reported an error.
  Value run() {
    using namespace tensor;
    return TypeSwitch<Operation *, Value>(op)
        .Case([&](EmptyOp) { return Expr::splat(builder, type, 0); })
        .Case<CastOp, ReshapeOp, ExpandShapeOp, CollapseShapeOp>(
            [&](auto) { return operand(0).reshape(shape); })
        .Case([&](SplatOp splat) {
          return asTensor(builder, splat.getInput()).broadcast(shape);
        })
        .Case([&](ConcatOp concat) {
          return nn::ConcatOp::create(builder, type, concat.getInputs(),
                                      concat.getDim());
        })
        .Case([&](GenerateOp generate) { return valuesOf(generate.getBody()); })
        .Case([&](linalg::SoftmaxOp softmax) {
          return nn::SoftmaxOp::create(builder, softmax.getInput(),
                                       softmax.getDimension());
        })
        .Case<arith::ConstantOp, FromElementsOp, ExtractSliceOp, InsertSliceOp,
              InsertOp, PadOp>([&](auto typed) { return replace(typed); })
        .Default([&](Operation *) { return refuse("is not supported"); });
  }

private:
  Value refuse(const Twine &message) {
    op->emitOpError(message);
    return {};
  }

  Expr operand(unsigned number) { return {builder, op->getOperand(number)}; }

  SmallVector<Value> asTensors(ArrayRef<OpFoldResult> offsets) {
    return llvm::map_to_vector(offsets, [&](OpFoldResult offset) -> Value {
      if (auto scalar = dyn_cast<Value>(offset))
        return asTensor(builder, scalar);
      return Expr::splat(
          builder, RankedTensorType::get({}, builder.getI64Type()),
          builder.getI64IntegerAttr(*getConstantIntValue(offset)));
    });
  }

  /// Computes what a region yields for each position in the result.
  Value valuesOf(Region &region) {
    Nest nest(builder, shape);
    for (BlockArgument index : region.getArguments())
      nest.count(index, index.getArgNumber());
    return nest.evaluate(region.front().getTerminator()->getOperand(0),
                         nest.allLoops());
  }

  Value overlay(Expr part, const Shape &starts, const Shape &steps,
                Value rest) {
    return part.placeOver(part.with(rest), shape, starts, steps);
  }

  Value replace(arith::ConstantOp constant) {
    if (auto dense = dyn_cast<DenseIntOrFPElementsAttr>(constant.getValue()))
      return nn::ConstantOp::create(builder, dense);
    auto resource = dyn_cast<DenseResourceElementsAttr>(constant.getValue());
    if (!resource)
      return refuse("needs a dense<...> or a dense_resource<...> value");
    ArrayRef<char> bytes = resource.getData();
    if (std::ssize(bytes) != exec::bytesOf(type))
      return refuse("has a resource of " + Twine(bytes.size()) +
                    " bytes, but needs " + Twine(exec::bytesOf(type)));
    // A resource has a byte for each i1, where an attribute has a bit.
    if (type.getElementType().isInteger(1))
      return nn::ConstantOp::create(
          builder, DenseElementsAttr::get(
                       type, ArrayRef(llvm::to_vector_of<bool>(bytes))));
    return nn::ConstantOp::create(
        builder, DenseElementsAttr::getFromRawBuffer(type, bytes));
  }

  Value replace(tensor::FromElementsOp list) {
    SmallVector<Value> parts;
    for (Value scalar : list.getElements())
      parts.push_back(asTensor(builder, scalar).reshape({1}));
    if (parts.empty())
      return Expr::splat(builder, type, 0);
    Value all =
        nn::ConcatOp::create(builder, type.clone(std::ssize(parts)), parts, 0);
    return Expr(builder, all).reshape(shape);
  }

  Value replace(tensor::ExtractSliceOp slice) {
    Shape sizes = constantsOf(slice.getMixedSizes());
    Shape steps = constantsOf(slice.getMixedStrides());
    SmallVector<OpFoldResult> starts = slice.getMixedOffsets();
    Expr window = operand(0);
    if (needsConstantOffsets(slice))
      window = window.slice(sizes, constantsOf(starts), steps);
    else
      window = window.with(nn::DynamicSliceOp::create(
          builder, type.clone(sizes), window, asTensors(starts)));
    return window.reshape(shape);
  }

  Value replace(tensor::InsertSliceOp insert) {
    Expr part = operand(0).reshape(constantsOf(insert.getMixedSizes()));
    SmallVector<OpFoldResult> starts = insert.getMixedOffsets();
    if (needsConstantOffsets(insert))
      return overlay(part, constantsOf(starts),
                     constantsOf(insert.getMixedStrides()), insert.getDest());
    return nn::UpdateSliceOp::create(builder, insert.getDest(), part,
                                     asTensors(starts));
  }

  Value replace(tensor::InsertOp insert) {
    Value part =
        asTensor(builder, insert.getScalar()).reshape(Shape(shape.size(), 1));
    return nn::UpdateSliceOp::create(
        builder, insert.getDest(), part,
        asTensors(getAsOpFoldResult(insert.getIndices())));
  }

  Value replace(tensor::PadOp pad) {
    Shape before = constantsOf(pad.getMixedLowPad());
    return overlay(operand(0), before, Shape(shape.size(), 1),
                   valuesOf(pad.getRegion()));
  }

  ImplicitLocOpBuilder &builder;
  Operation *op;
  RankedTensorType type;
  Shape shape;
};

SmallVector<Value> replaceElementwise(ImplicitLocOpBuilder &builder,
                                      Operation *op) {
  Nest nest(builder, dist::shapeOf(op->getResult(0)));
  for (Value operand : op->getOperands())
    if (isa<TensorType>(operand.getType()))
      nest.read(operand,
                {operand, builder.getMultiDimIdentityMap(nest.sizes().size())});
  return llvm::map_to_vector(op->getResults(), [&](Value result) {
    return nest.evaluate(result, nest.allLoops());
  });
}

} // namespace

FailureOr<SmallVector<Value>> replaceTensorOp(ImplicitLocOpBuilder &builder,
                                              Operation *op) {
  bool isElementwise = op->hasTrait<OpTrait::Elementwise>();
  if (isElementwise && !isKernelScalarOp(op))
    return op->emitOpError("is not supported on its types");
  if (failed(checkConstants(op)) || failed(checkScalars(op, scalarsOf(op))))
    return failure();
  if (isElementwise)
    return replaceElementwise(builder, op);
  if (Value result = TensorOpReplacer(builder, op).run())
    return SmallVector<Value>{result};
  return failure();
}

} // namespace distopt::structured
