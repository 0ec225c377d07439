// The ops that come with `linalg` but have no indexing maps.

#include "Nest.h"
#include "Replacements.h"
#include "distopt/Exec/Exec.h"
#include "distopt/Support/Error.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;
using distopt::nn::Expr;

namespace distopt::structured {
namespace {

Shape requireConstants(ArrayRef<OpFoldResult> values, const char *what) {
  std::optional<SmallVector<int64_t>> numbers = getConstantIntValues(values);
  if (!numbers)
    throw Error("needs ", what, " that are constants");
  return {numbers->begin(), numbers->end()};
}

class TensorOpReplacer {
public:
  TensorOpReplacer(ImplicitLocOpBuilder &builder, Operation *op)
      : builder(builder), op(op),
        type(cast<RankedTensorType>(op->getResult(0).getType())),
        shape(type.getShape().vec()) {}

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
        .Default([](Operation *) -> Value { throw Error("is not supported"); });
  }

private:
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

  /// What a region yields for each position in the result.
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
      throw Error("needs a dense<...> or a dense_resource<...> value");
    ArrayRef<char> bytes = resource.getData();
    if (std::ssize(bytes) != exec::bytesOf(type))
      throw Error("has a resource of ", bytes.size(), " bytes, but needs ",
                  exec::bytesOf(type));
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
    Shape sizes = requireConstants(slice.getMixedSizes(), "sizes");
    Shape steps = requireConstants(slice.getMixedStrides(), "strides");
    SmallVector<OpFoldResult> starts = slice.getMixedOffsets();
    Expr window = operand(0);
    if (getConstantIntValues(starts) || !slice.hasUnitStride())
      window = window.slice(sizes, requireConstants(starts, "offsets"), steps);
    else
      window = window.with(nn::DynamicSliceOp::create(
          builder, type.clone(sizes), window, asTensors(starts)));
    return window.reshape(shape);
  }

  Value replace(tensor::InsertSliceOp insert) {
    Expr part =
        operand(0).reshape(requireConstants(insert.getMixedSizes(), "sizes"));
    SmallVector<OpFoldResult> starts = insert.getMixedOffsets();
    if (getConstantIntValues(starts) || !insert.hasUnitStride())
      return overlay(part, requireConstants(starts, "offsets"),
                     requireConstants(insert.getMixedStrides(), "strides"),
                     insert.getDest());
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
    Shape before = requireConstants(pad.getMixedLowPad(), "amounts");
    Shape after = requireConstants(pad.getMixedHighPad(), "amounts");
    if (llvm::any_of(llvm::concat<int64_t>(before, after),
                     [](int64_t amount) { return amount < 0; }))
      throw Error("cannot pad by a negative amount; use tensor.extract_slice");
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
  if (!isKernelScalarOp(op))
    throw Error("is not supported on its types");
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

SmallVector<Value> replaceTensorOp(ImplicitLocOpBuilder &builder,
                                   Operation *op) {
  if (op->hasTrait<OpTrait::Elementwise>())
    return replaceElementwise(builder, op);
  return {TensorOpReplacer(builder, op).run()};
}

} // namespace distopt::structured
