// Converts the ops that JAX emits for shapes with symbols.
//
// Dynamic dims have placeholder sizes here, so each op becomes its static
// counterpart and a promise about its result's shape. For example,
// `dynamic_iota(%shape)` becomes `nn.with_shape(nn.iota, %shape)`, from which
// `nn-specialize` later learns the real size.

#include "Families.h"
#include "Lookup.h"
#include "passes/Import/Sizes/SizeArithmetic.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt::stablehlo {

/// Returns the operand's numbers, if they depend on no dynamic dim.
static std::optional<Shape> constantsOf(ForeignOp op, size_t operand) {
  return evaluateSizes(op.operand(operand), [&](Value tensor) {
    Shape shape = dist::shapeOf(tensor);
    std::ranges::replace_if(
        shape, [&](int64_t size) { return op.isDynamic(size); }, kDynamic);
    return shape;
  });
}

static ParseResult requireNumberForEachDim(ForeignOp op, size_t operand) {
  if (op.operand(operand).shape() != Shape{op.operand(0).rank()} ||
      !op.operand(operand).elementType().isInteger())
    return op.refuse("needs an operand ", operand,
                     " with an integer for each dim");
  return success();
}

static Expr numberAt(Expr numbers, int64_t position) {
  return numbers.slice({1}, position, 1)
      .reshape({})
      .convert(numbers.getBuilder().getI64Type());
}

static Expr scalar(ForeignOp op, int64_t number) {
  return Expr::splat(op.builder,
                     RankedTensorType::get({}, op.builder.getI64Type()),
                     op.builder.getI64IntegerAttr(number));
}

/// The reshape goes by way of one dim, since `nn.reshape` would take the
/// dynamic dims of its two sides to match in order.
static Expr reshape(ForeignOp op) {
  Expr x = op.operand(0);
  return x.reshape({product(x.shape())})
      .reshape(op.shape())
      .apply<WithShapeOp>(Value(op.operand(1)));
}

/// `nn.slice` leaves dynamic dims as they are, so `nn.dynamic_slice` takes a
/// window of those dims. The starts may depend on the shapes or on the data.
static FailureOr<Expr> realDynamicSlice(ForeignOp op) {
  for (size_t operand : {1, 2, 3})
    if (requireNumberForEachDim(op, operand))
      return failure();
  Expr x = op.operand(0), starts = op.operand(1), limits = op.operand(2),
       strides = op.operand(3);
  std::optional<Shape> firsts = constantsOf(op, 1), steps = constantsOf(op, 3);
  Shape shape = op.shape();
  if (!steps || std::ssize(shape) != x.rank())
    return op.refuse(
        "needs constant strides, and a result of its operand's rank");
  SmallVector<Value> offsets;
  bool needsWindow = !firsts;
  for (auto [dim, size] : llvm::enumerate(shape)) {
    bool isInWindow = !firsts || op.isDynamic(size);
    if (isInWindow && (*steps)[dim] != 1)
      return op.refuse("needs a stride of 1 on dim ", dim,
                       ", whose start or size is not a constant");
    needsWindow |= isInWindow;
    offsets.push_back(
        firsts ? scalar(op, isInWindow ? std::exchange((*firsts)[dim], 0) : 0)
               : numberAt(starts, dim));
  }

  auto sum = Value(limits).getDefiningOp<AddOp>();
  bool addsSizes = !firsts && sum && sum.getLhs() == starts;
  if (!addsSizes && !evaluateSizes(starts, dist::shapeOf))
    return op.refuse(
        "needs limits that are its starts plus sizes, and strides of 1");
  if (firsts)
    x = x.slice(shape, *firsts, *steps);
  if (needsWindow)
    x = x.with(DynamicSliceOp::create(op.builder, op.type(), x, offsets));
  return x.apply<WithShapeOp>(
      addsSizes ? Value(sum.getRhs())
                : Value((limits - starts + (strides - 1)) / strides));
}

/// A lookup takes a dynamic window to span its dim, so the table is narrowed to
/// such windows first.
static FailureOr<Expr> dynamicGather(ForeignOp op) {
  Expr table = op.operand(0), indices = op.operand(1);
  auto field = [&](StringRef name, int64_t rank, Shape &dims) {
    return op.readDims("dimension_numbers", name, rank, dims);
  };
  Shape windows, indexed, collapsed, batching;
  if (requireNumberForEachDim(op, 2) ||
      field("offset_dims", op.type().getRank(), windows) ||
      field("start_index_map", table.rank(), indexed) ||
      field("collapsed_slice_dims", table.rank(), collapsed) ||
      field("operand_batching_dims", table.rank(), batching))
    return failure();
  llvm::append_range(collapsed, batching);

  Shape isNarrowed(table.rank(), 0);
  SmallVector<Value> starts(table.rank(), scalar(op, 0));
  bool startsVary = false;
  for (auto [dim, window] :
       llvm::zip(otherDims(table.rank(), collapsed), windows)) {
    if (!op.isDynamic(op.shape()[window]))
      continue;
    if (!op.isDynamic(table.shape()[dim]))
      return op.refuse(
          "cannot take a window of dynamic size from the static dim ", dim);
    isNarrowed[dim] = 1;
    auto component = llvm::find(indexed, dim);
    if (component == indexed.end())
      continue;
    if (product(indices.shape()) == std::ssize(indexed))
      starts[dim] = numberAt(indices.reshape({std::ssize(indexed)}),
                             component - indexed.begin());
    else
      startsVary = true;
  }

  if (llvm::is_contained(isNarrowed, 1)) {
    Expr narrows = table.with(ConstantOp::create(
        op.builder, op.builder.getI64TensorAttr(isNarrowed)));
    Expr sizes = op.operand(2).convert(op.builder.getI64Type()) * narrows +
                 table.sizes() * (1 - narrows);
    // Windows that start in several places are supported only if they span
    // their dim.
    table = startsVary ? table.slice(table.shape(), Shape(table.rank(), 0),
                                     Shape(table.rank(), 1))
                       : table.with(DynamicSliceOp::create(
                             op.builder, table.type(), table, starts));
    table = table.apply<WithShapeOp>(Value(sizes));
  }
  FailureOr<Lookup> lookup = Lookup::ofGather(op);
  if (failed(lookup))
    return failure();
  return lookup->gather(table);
}

static FailureOr<Expr> dimensionSize(ForeignOp op) {
  int64_t dim = 0;
  if (op.readDim("dimension", op.operand(0).rank(), dim))
    return failure();
  return op
      .create<SizeOp>(RankedTensorType::get({}, op.builder.getI64Type()),
                      op.operand(0), dim)
      .convert(op.type().getElementType());
}

void addDynamicConverters(Converters &converters) {
  // Such an op's last operand is its result's shape.
  auto addWithShape = [&](StringRef name, unsigned numOperands,
                          StringRef counterpart) {
    converters.add(name, numOperands, [=](ForeignOp op) -> FailureOr<Expr> {
      FailureOr<Values> results = op.converters.convertAs(counterpart, op);
      if (failed(results))
        return failure();
      return op.create<WithShapeOp>(results->front(),
                                    Value(op.operand(numOperands - 1)));
    });
  };
  addWithShape("dynamic_broadcast_in_dim", 2, "stablehlo.broadcast_in_dim");
  addWithShape("dynamic_iota", 1, "stablehlo.iota");
  converters.add("dynamic_reshape", 2, reshape);
  converters.add("real_dynamic_slice", 4, realDynamicSlice);
  converters.add("dynamic_gather", 3, dynamicGather);
  converters.add("get_dimension_size", 1, dimensionSize);
}

} // namespace distopt::stablehlo
