// Converts constants, and the ops that only move elements.

#include "Families.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt::stablehlo {

static FailureOr<Expr> constant(ForeignOp op) {
  DenseElementsAttr value =
      op.op->getAttrOfType<DenseIntOrFPElementsAttr>("value");
  if (!value)
    return op.refuse("needs a dense value");
  if (Type element = value.getElementType(); element.isUnsignedInteger())
    value = value.bitcast(
        op.builder.getIntegerType(element.getIntOrFloatBitWidth()));
  return op.create<ConstantOp>(cast<DenseIntOrFPElementsAttr>(value));
}

static FailureOr<Expr> iota(ForeignOp op) {
  int64_t dim = 0;
  if (op.requireShape() ||
      op.readDim("iota_dimension", op.type().getRank(), dim))
    return failure();
  return Expr::iota(op.builder, op.shape(), dim)
      .convert(op.type().getElementType());
}

/// Unlike `nn.broadcast`, the op may stretch dims of size 1, and reorder dims.
static FailureOr<Expr> broadcastInDim(ForeignOp op) {
  Expr x = op.operand(0);
  Sizes shape = op.shape(), keptSizes;
  Shape dims, keptDims;
  if (op.requireShape() ||
      op.readDims("broadcast_dimensions", std::ssize(shape), dims))
    return failure();
  if (std::ssize(dims) < x.rank())
    return op.refuseAttributes();

  for (auto [dim, size] : llvm::enumerate(x.shape())) {
    if (size == 1 && shape[dims[dim]] != 1)
      continue;
    keptSizes.push_back(size);
    keptDims.push_back(dims[dim]);
  }
  for (auto [size, dim] : llvm::zip(keptSizes, keptDims))
    if (op.converters.ties.require({size}, {shape[dim]}))
      return failure();
  SmallVector<int64_t> order = otherDims(std::ssize(keptDims), {});
  std::ranges::sort(order, {}, [&](int64_t dim) { return keptDims[dim]; });
  x = x.reshape(keptSizes);
  if (!llvm::is_sorted(order))
    x = x.transpose(order);
  return x.repeat(shape, otherDims(std::ssize(shape), keptDims));
}

static FailureOr<Expr> slice(ForeignOp op) {
  Expr x = op.operand(0);
  Shape starts, strides;
  if (op.requireShape() || op.readIntegers("start_indices", x.rank(), starts) ||
      op.readIntegers("strides", x.rank(), strides))
    return failure();
  return x.slice(op.shape(), starts, strides);
}

static FailureOr<Expr> reverse(ForeignOp op) {
  Expr x = op.operand(0);
  Shape dims;
  if (op.readDims("dimensions", x.rank(), dims))
    return failure();
  for (int64_t dim : dims)
    x = x.reverse(dim);
  return x;
}

static FailureOr<Expr> transpose(ForeignOp op) {
  Shape permutation;
  if (op.readDims("permutation", op.operand(0).rank(), permutation))
    return failure();
  return op.operand(0).transpose(permutation);
}

static FailureOr<Expr> concatenate(ForeignOp op) {
  int64_t dim = 0;
  if (op.readInteger("dimension", dim))
    return failure();
  Sizes joined = op.operand(0).shape();
  if (dim >= 0 && dim < std::ssize(joined))
    for (Value next : op.op->getOperands().drop_front()) {
      Sizes own = dist::shapeOf(next);
      if (own.size() != joined.size())
        break;
      own[dim] = joined[dim] += own[dim];
      if (op.converters.ties.require(joined, own))
        return failure();
    }
  op.refine(joined);
  return op.create<ConcatOp>(op.type(), op.op->getOperands(), dim);
}

/// A negative padding removes elements, which a slice does afterwards.
static FailureOr<Expr> padBy(ForeignOp op, Sizes low, const Sizes &high,
                             Shape steps) {
  Expr x = op.operand(0), fill = op.operand(1);
  Sizes padded = x.shape(), removed(x.rank());
  for (auto [size, before, after, between] :
       llvm::zip(padded, low, high, steps))
    size += before + maxOf(size - 1, 0) * between + after;
  op.refine(padded);
  if (op.requireShape())
    return failure();
  padded = op.shape();
  if (std::ssize(padded) != x.rank())
    return op.refuseAttributes();
  for (int64_t dim = 0; dim < x.rank(); ++dim) {
    ++steps[dim];
    removed[dim] = maxOf(-low[dim], 0);
    low[dim] += removed[dim];
    padded[dim] += removed[dim] + maxOf(-high[dim], 0);
  }
  return x.placeOver(fill, padded, low, steps)
      .slice(op.shape(), removed, Shape(x.rank(), 1));
}

static FailureOr<Expr> pad(ForeignOp op) {
  int64_t rank = op.operand(0).rank();
  Shape low, high, between;
  if (op.readIntegers("edge_padding_low", rank, low) ||
      op.readIntegers("edge_padding_high", rank, high) ||
      op.readIntegers("interior_padding", rank, between))
    return failure();
  return padBy(op, low, high, between);
}

static FailureOr<Expr> dynamicPad(ForeignOp op) {
  int64_t rank = op.operand(0).rank();
  Sizes low, high, between;
  if (op.readSizes(2, rank, low) || op.readSizes(3, rank, high) ||
      op.readSizes(4, rank, between))
    return failure();
  return padBy(op, low, high, between);
}

static FailureOr<Expr> reshape(ForeignOp op) {
  if (op.requireShape() ||
      op.converters.ties.require({product(op.operand(0).shape())},
                                 {product(op.shape())}))
    return failure();
  return op.operand(0).reshape(op.shape());
}

static SmallVector<Value> startsFrom(ForeignOp op, size_t first) {
  SmallVector<Value> starts;
  for (size_t number = first; number < op.op->getNumOperands(); ++number)
    starts.push_back(op.operand(number).convert(op.builder.getI64Type()));
  return starts;
}

static FailureOr<Expr> dynamicSlice(ForeignOp op) {
  if (op.requireShape())
    return failure();
  return op.create<DynamicSliceOp>(op.type(), op.operand(0), startsFrom(op, 1));
}

void addShapeConverters(Converters &converters) {
  converters.addElementwise("constant", 0, Elements::Any, constant);
  converters.addElementwise("sdy.constant", 0, Elements::Any, constant);
  // A barrier only keeps XLA from moving work, so it changes no value.
  converters.add("optimization_barrier", 0,
                 [](ForeignOp op) { return op.op->getOperands(); });
  converters.add("iota", 0, iota);
  converters.add("broadcast_in_dim", 1, broadcastInDim);
  converters.add("slice", 1, slice);
  converters.add("reverse", 1, reverse);
  converters.add("transpose", 1, transpose);
  converters.add("concatenate", 1, concatenate);
  converters.add("pad", 2, pad);
  converters.add("dynamic_pad", 5, dynamicPad);
  converters.add("reshape", 1, reshape);
  converters.add("dynamic_slice", 1, dynamicSlice);
  converters.add("dynamic_update_slice", 2, [](ForeignOp op) {
    return op.create<UpdateSliceOp>(op.operand(0), op.operand(1),
                                    startsFrom(op, 2));
  });
}

} // namespace distopt::stablehlo
