// Converts the ops that JAX emits for shapes with symbols.
//
// Such an op takes sizes as operands, which are evaluated to formulas. It then
// is its static counterpart. For example, where `%x` has `n` rows,
// `dynamic_iota(get_dimension_size(%x) - 1)` is an `nn.iota` of size `n - 1`.

#include "Families.h"
#include "Lookup.h"
#include "passes/Analysis/SizeArithmetic.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt::stablehlo {

/// Takes the window of `x` that starts at `starts` along `dims`, and at 0 along
/// the others. A window that does not fit is moved until it does.
static Expr windowAt(Expr x, const Sizes &shape, Expr starts,
                     ArrayRef<int64_t> dims) {
  if (std::optional<Sizes> known = evaluateSizes(starts)) {
    Sizes firsts(x.rank());
    for (auto [dim, first] : llvm::zip(dims, *known))
      firsts[dim] = clamped(first, 0, x.shape()[dim] - shape[dim]);
    return x.slice(shape, firsts, Shape(x.rank(), 1));
  }
  Type i64 = x.getBuilder().getI64Type();
  starts = starts.reshape({std::ssize(dims)}).convert(i64);
  SmallVector<Value> offsets(
      x.rank(), Expr::splat(x.getBuilder(), dist::tensorType({}, i64), 0));
  for (auto [number, dim] : llvm::enumerate(dims))
    offsets[dim] = starts.narrow(0, number, 1).reshape({});
  return x.with(DynamicSliceOp::create(
      x.getBuilder(), dist::withShape(x.type(), shape), x, offsets));
}

/// The starts may depend on the data, if the limits are the starts plus sizes.
static FailureOr<Expr> realDynamicSlice(ForeignOp op) {
  Expr x = op.operand(0), starts = op.operand(1);
  Sizes steps, firsts, limits;
  if (op.readSizes(3, x.rank(), steps))
    return failure();
  if (!steps.isStatic() ||
      llvm::any_of(steps, [](Size step) { return step < 1; }))
    return op.refuse("needs positive constants as its strides");
  auto sum = op.op->getOperand(2).getDefiningOp<AddOp>();
  std::optional<Sizes> shape = sum && sum.getLhs() == starts
                                   ? evaluateSizes(sum.getRhs())
                                   : std::nullopt;
  bool isWindow =
      shape && std::ssize(*shape) == x.rank() && steps == Sizes(x.rank(), 1);
  if (!isWindow) {
    if (op.readSizes(1, x.rank(), firsts) || op.readSizes(2, x.rank(), limits))
      return failure();
    shape.emplace();
    for (auto [first, limit, step] : llvm::zip(firsts, limits, steps))
      shape->push_back(ceilDiv(limit - first, step));
  }
  op.refine(*shape);
  if (op.requireShape())
    return failure();
  if (op.type().getRank() != x.rank())
    return op.refuseAttributes();
  return isWindow ? windowAt(x, op.shape(), starts, otherDims(x.rank(), {}))
                  : x.slice(op.shape(), firsts, steps.values());
}

/// JAX slices a symbolic dim by a gather of one window.
static FailureOr<Expr> dynamicGather(ForeignOp op) {
  Expr table = op.operand(0), starts = op.operand(1);
  Sizes window;
  Shape indexed;
  if (op.readSizes(2, table.rank(), window) ||
      op.readDims("dimension_numbers", "start_index_map", table.rank(),
                  indexed))
    return failure();
  FailureOr<Lookup> lookup = Lookup::ofGather(op, window);
  if (failed(lookup))
    return failure();
  if (product(starts.shape()) != std::ssize(indexed) || indexed.empty() ||
      product(window) != product(op.shape()))
    return lookup->gather(table);
  return windowAt(table, window, starts, indexed).reshape(op.shape());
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
      Sizes shape;
      if (op.readSizes(numOperands - 1, op.type().getRank(), shape))
        return failure();
      op.refine(shape);
      FailureOr<Values> results = op.converters.convertAs(counterpart, op);
      if (failed(results))
        return failure();
      return Expr(op.builder, results->front());
    });
  };
  addWithShape("dynamic_broadcast_in_dim", 2, "stablehlo.broadcast_in_dim");
  addWithShape("dynamic_iota", 1, "stablehlo.iota");
  addWithShape("dynamic_reshape", 2, "stablehlo.reshape");
  converters.add("real_dynamic_slice", 4, realDynamicSlice);
  converters.add("dynamic_gather", 3, dynamicGather);
  converters.add("get_dimension_size", 1, dimensionSize);
}

} // namespace distopt::stablehlo
