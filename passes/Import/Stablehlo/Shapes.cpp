#include "ForeignOp.h"
#include "distopt/NN/ElementTypes.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt {

static Value constant(ForeignOp op) {
  auto value = op.op->getAttrOfType<DenseIntOrFPElementsAttr>("value");
  if (!value)
    throw Error("needs a dense value");
  Type element = value.getElementType();
  if (!element.isUnsignedInteger())
    return ConstantOp::create(op.builder, value);
  return ConstantOp::create(op.builder, value.bitcast(op.builder.getIntegerType(
                                            element.getIntOrFloatBitWidth())));
}

static Expr iota(ForeignOp op) {
  Shape dim = op.dims("iota_dimension", op.type().getRank());
  return Expr::iota(op.builder, op.shape(), dim.at(0))
      .convert(op.type().getElementType());
}

/// It may also stretch dims of size 1, and reorder dims.
static Expr broadcastInDim(ForeignOp op) {
  Expr x = op.operand(0);
  Shape shape = op.shape(),
        dims = op.dims("broadcast_dimensions", std::ssize(shape));
  Shape keptSizes, keptDims;
  for (auto [dim, size] : llvm::enumerate(x.shape())) {
    if (size == 1 && shape[dims.at(dim)] != 1)
      continue;
    keptSizes.push_back(size);
    keptDims.push_back(dims.at(dim));
  }
  SmallVector<int64_t> order = otherDims(std::ssize(keptDims), {});
  std::ranges::sort(order, {}, [&](int64_t dim) { return keptDims[dim]; });
  x = x.reshape(keptSizes);
  if (!llvm::is_sorted(order))
    x = x.transpose(order);
  return x.repeat(shape, otherDims(std::ssize(shape), keptDims));
}

/// The result's shape, for an op whose attributes give it as numbers.
static Shape staticShape(ForeignOp op) {
  if (llvm::any_of(op.shape(),
                   [&](int64_t size) { return op.isDynamic(size); }))
    throw Error("needs a result of static shape");
  return op.shape();
}

static Expr slice(ForeignOp op) {
  Expr x = op.operand(0);
  return x.slice(staticShape(op), op.integers("start_indices", x.rank()),
                 op.integers("strides", x.rank()));
}

static Expr reverse(ForeignOp op) {
  Expr x = op.operand(0);
  for (int64_t dim : op.dims("dimensions", x.rank()))
    x = x.reverse(dim);
  return x;
}

/// Padding below zero cuts elements off.
static Expr pad(ForeignOp op) {
  Expr x = op.operand(0), fill = op.operand(1);
  Shape low = op.integers("edge_padding_low", x.rank());
  Shape high = op.integers("edge_padding_high", x.rank());
  Shape steps = op.integers("interior_padding", x.rank());
  Shape padded = op.shape(), cut(x.rank());
  for (int64_t dim = 0; dim < x.rank(); ++dim) {
    if (op.isDynamic(padded.at(dim)) &&
        (low[dim] != 0 || high[dim] != 0 || steps[dim] != 0 ||
         !op.isDynamic(x.shape()[dim])))
      throw Error("cannot pad the dynamic dim ", dim);
    ++steps[dim];
    cut[dim] = std::max<int64_t>(-low[dim], 0);
    low[dim] += cut[dim];
    padded.at(dim) += cut[dim] + std::max<int64_t>(-high[dim], 0);
  }
  return x.placeOver(fill, padded, low, steps)
      .slice(op.shape(), cut, Shape(x.rank(), 1));
}

static SmallVector<Value> startsFrom(ForeignOp op, size_t first) {
  SmallVector<Value> starts;
  for (size_t number = first; number < op.op->getNumOperands(); ++number)
    starts.push_back(op.operand(number).convert(op.builder.getI64Type()));
  return starts;
}

void addShapeConverters(Converters &converters) {
  auto add = [&](StringRef name, auto build) {
    addConverter(converters, name, build);
  };
  add("constant", constant);
  converters["sdy.constant"] = converters["stablehlo.constant"];
  // It only keeps XLA from moving work, so it changes no value.
  converters["stablehlo.optimization_barrier"] = [](ForeignOp op) {
    return SmallVector<Value, 1>(op.op->getOperands());
  };
  add("iota", iota);
  add("broadcast_in_dim", broadcastInDim);
  add("slice", slice);
  add("reverse", reverse);
  add("pad", pad);
  add("reshape",
      [](ForeignOp op) { return op.operand(0).reshape(op.shape()); });
  add("transpose", [](ForeignOp op) {
    return op.operand(0).transpose(
        op.dims("permutation", op.operand(0).rank()));
  });
  add("concatenate", [](ForeignOp op) {
    return ConcatOp::create(op.builder, op.type(), op.op->getOperands(),
                            op.integer("dimension"));
  });
  add("dynamic_slice", [](ForeignOp op) {
    return DynamicSliceOp::create(op.builder, op.type().clone(staticShape(op)),
                                  op.operand(0), startsFrom(op, 1));
  });
  add("dynamic_update_slice", [](ForeignOp op) {
    return UpdateSliceOp::create(op.builder, op.operand(0), op.operand(1),
                                 startsFrom(op, 2));
  });
}

} // namespace distopt
