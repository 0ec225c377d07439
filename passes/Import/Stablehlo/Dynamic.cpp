// The ops that JAX emits for shapes with symbols. Dynamic dims have stand-ins
// here, so each op is its static twin and a promise about its result's shape.

#include "ForeignOp.h"
#include "Lookup.h"
#include "passes/Import/Sizes/SizeArithmetic.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt {

/// The operand's numbers, if they depend on no dynamic dim.
static std::optional<Shape> constantsOf(ForeignOp op, size_t operand) {
  return evaluateSizes(op.operand(operand), [&](Value tensor) {
    Shape shape = dist::shapeOf(tensor);
    std::ranges::replace_if(
        shape, [&](int64_t size) { return op.isDynamic(size); }, kDynamic);
    return shape;
  });
}

static void requireNumberForEachDim(ForeignOp op, size_t operand) {
  if (op.operand(operand).shape() != Shape{op.operand(0).rank()} ||
      !op.operand(operand).elementType().isInteger())
    throw Error("needs an operand ", operand, " with an integer for each dim");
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

/// It goes by way of one dim, since `nn.reshape` would take the dynamic dims of
/// its two sides to match in order.
static Expr reshape(ForeignOp op) {
  Expr x = op.operand(0);
  return x.reshape({product(x.shape())})
      .reshape(op.shape())
      .apply<WithShapeOp>(Value(op.operand(1)));
}

/// `nn.slice` leaves dynamic dims as they are, so a window takes its part of
/// those. The starts may depend on the shapes or on the data.
static Expr realDynamicSlice(ForeignOp op) {
  for (size_t operand : {1, 2, 3})
    requireNumberForEachDim(op, operand);
  Expr x = op.operand(0), starts = op.operand(1), limits = op.operand(2),
       strides = op.operand(3);
  std::optional<Shape> firsts = constantsOf(op, 1), steps = constantsOf(op, 3);
  Shape shape = op.shape();
  if (!steps || std::ssize(shape) != x.rank())
    throw Error("needs constant strides, and a result of its operand's rank");
  SmallVector<Value> offsets;
  bool needsWindow = !firsts;
  for (auto [dim, size] : llvm::enumerate(shape)) {
    bool isInWindow = !firsts || op.isDynamic(size);
    if (isInWindow && (*steps)[dim] != 1)
      throw Error("needs a stride of 1 on dim ", dim,
                  ", whose start or size is not a constant");
    needsWindow |= isInWindow;
    offsets.push_back(
        firsts ? scalar(op, isInWindow ? std::exchange((*firsts)[dim], 0) : 0)
               : numberAt(starts, dim));
  }

  auto sum = Value(limits).getDefiningOp<AddOp>();
  bool addsSizes = !firsts && sum && sum.getLhs() == starts;
  if (!addsSizes && !evaluateSizes(starts, dist::shapeOf))
    throw Error(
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
static Expr dynamicGather(ForeignOp op) {
  requireNumberForEachDim(op, 2);
  Expr table = op.operand(0), indices = op.operand(1);
  auto field = [&](StringRef name, int64_t rank) {
    return op.dims("dimension_numbers", name, rank);
  };
  Shape windows = field("offset_dims", op.type().getRank()),
        indexed = field("start_index_map", table.rank()),
        collapsed = field("collapsed_slice_dims", table.rank());
  llvm::append_range(collapsed, field("operand_batching_dims", table.rank()));

  Shape isNarrowed(table.rank(), 0);
  SmallVector<Value> starts(table.rank(), scalar(op, 0));
  bool startsVary = false;
  for (auto [dim, window] :
       llvm::zip(otherDims(table.rank(), collapsed), windows)) {
    if (!op.isDynamic(op.shape()[window]))
      continue;
    if (!op.isDynamic(table.shape()[dim]))
      throw Error("cannot take a window of dynamic size from the static dim ",
                  dim);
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
    Expr mask = table.with(ConstantOp::create(
        op.builder, op.builder.getI64TensorAttr(isNarrowed)));
    Expr sizes = op.operand(2).convert(op.builder.getI64Type()) * mask +
                 table.sizes() * (1 - mask);
    // Windows that start in several places are supported only if they are
    // whole.
    table = startsVary ? table.slice(table.shape(), Shape(table.rank(), 0),
                                     Shape(table.rank(), 1))
                       : table.with(DynamicSliceOp::create(
                             op.builder, table.type(), table, starts));
    table = table.apply<WithShapeOp>(Value(sizes));
  }
  return Lookup::ofGather(op).gather(table);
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
  addTwin("dynamic_iota", "stablehlo.iota", 0);
  addConverter(converters, "dynamic_reshape", reshape);
  addConverter(converters, "real_dynamic_slice", realDynamicSlice);
  addConverter(converters, "dynamic_gather", dynamicGather);
  addConverter(converters, "get_dimension_size", [](ForeignOp op) {
    Expr x = op.operand(0);
    auto type = RankedTensorType::get({}, op.builder.getI64Type());
    return x
        .with(SizeOp::create(op.builder, type, x,
                             op.dims("dimension", x.rank()).at(0)))
        .convert(op.type().getElementType());
  });
}

} // namespace distopt
