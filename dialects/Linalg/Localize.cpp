// Adapts a `linalg.generic` to one rank's shards, and then replaces it by a
// faster op if there is one.
//
// A `linalg.index` would count from the start of the shard, so it becomes an
// extra input that holds the global indices. With 8 iterations over x = 2, that
// input is [0, 1, 2, 3] on rank 0 and [4, 5, 6, 7] on rank 1.
//
// A contraction then becomes an `nn.matmul`, which runs as a GEMM. If a
// `linalg.matmul` of [4, 8] by [8, 6] has its columns sharded over x = 2, each
// rank runs:
//
//   nn.matmul "ac,cb->ab" %a, %b
//       : (tensor<4x8xf32>, tensor<8x3xf32>) -> tensor<4x3xf32>
//
// An elementwise op becomes a `linalg.map` of transposed and broadcast views,
// which fuses with its neighbours.

#include "Models.h"

using namespace mlir;
using distopt::nn::Expr;
using distopt::nn::lettersOf;

namespace distopt::structured {

/// For each iteration of a loop, returns its number in the unsharded loop.
static Value globalIndices(linalg::GenericOp op, int64_t loop,
                           LocalContext &context) {
  AffineExpr counter = getAffineDimExpr(loop, op.getContext());
  for (auto [tensor, map] :
       llvm::zip(op.getOperands(), op.getIndexingMapsArray()))
    if (std::optional<unsigned> dim = map.getResultPosition(counter))
      if (Value indices = context.globalIndices(tensor, *dim))
        return indices;
  return Expr::iota(context.builder(), {op.getStaticLoopRanges()[loop]}, 0);
}

static Value addInput(linalg::GenericOp op, Value tensor, AffineMap map) {
  unsigned position = op.getNumDpsInputs();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps.insert(maps.begin() + position, map);
  op.setIndexingMapsAttr(Builder(op).getAffineMapArrayAttr(maps));
  op.getInputsMutable().append(tensor);
  return op.getBody()->insertArgument(position, getElementTypeOrSelf(tensor),
                                      op.getLoc());
}

/// A `linalg.index` would count from the start of the rank's shard.
static void readIndicesFromInputs(linalg::GenericOp op, LocalContext &context) {
  auto indices = llvm::to_vector(op.getBody()->getOps<linalg::IndexOp>());
  auto tensors = llvm::map_to_vector(indices, [&](linalg::IndexOp index) {
    return globalIndices(op, index.getDim(), context);
  });
  for (auto [index, tensor] : llvm::zip(indices, tensors)) {
    Loops loop(1, index.getDim());
    Value element =
        addInput(op, tensor, mapOnto(loop, op.getNumLoops(), op.getContext()));
    ImplicitLocOpBuilder body(index.getLoc(), index);
    index.replaceAllUsesWith(
        Value(arith::IndexCastOp::create(body, index.getType(), element)));
    index.erase();
  }
}

/// Returns input `number` with one dim for each loop that indexes it, and those
/// loops. For a convolution, that is a copy of each window.
static std::pair<Expr, Loops> byLoops(ImplicitLocOpBuilder &builder,
                                      linalg::GenericOp op, unsigned number) {
  Expr input(builder, op.getInputs()[number]);
  AffineMap map = op.getIndexingMapsArray()[number];
  if (map.isProjectedPermutation())
    return {input, loopsByDim(map)};
  Loops loops = loopsIn(map);
  Value blank = Expr::splat(
      builder, input.type().clone(sizesOf(loops, op.getStaticLoopRanges())), 0);
  linalg::GenericOp copy = createGeneric(
      builder, Value(input), blank,
      {renumbered(map, loops), builder.getMultiDimIdentityMap(loops.size())});
  auto body = ImplicitLocOpBuilder::atBlockEnd(op.getLoc(), copy.getBody());
  linalg::YieldOp::create(body, copy.getBody()->getArgument(0));
  return {input.with(copy.getResult(0)), loops};
}

static Value asMatmul(ImplicitLocOpBuilder &builder, linalg::GenericOp op) {
  auto [lhs, lhsLoops] = byLoops(builder, op, 0);
  auto [rhs, rhsLoops] = byLoops(builder, op, 1);
  return nn::MatmulOp::create(
      builder, op.getResult(0).getType(),
      lettersOf(lhsLoops) + "," + lettersOf(rhsLoops) + "->" +
          lettersOf(loopsByDim(op.getIndexingMapsArray().back())),
      lhs, rhs);
}

static bool isMapOfViews(linalg::GenericOp op) {
  return op.getNumResults() == 1 &&
         op.getIndexingMapsArray().back().isIdentity() &&
         llvm::all_of(op.getIndexingMapsArray(), [](AffineMap map) {
           return map.isProjectedPermutation();
         });
}

static Value asMap(ImplicitLocOpBuilder &builder, linalg::GenericOp op) {
  Value result = op.getResult(0);
  SmallVector<Value> views;
  SmallVector<Value> elements;
  for (OpOperand &operand : op->getOpOperands()) {
    if (!op.payloadUsesValueFromOperand(&operand))
      continue;
    views.push_back(spread({builder, operand.get()},
                           op.getMatchingIndexingMap(&operand),
                           dist::shapeOf(result)));
    elements.push_back(op.getMatchingBlockArgument(&operand));
  }
  Value blank = Expr::splat(builder, result.getType(), 0);
  auto map = linalg::MapOp::create(builder, views, blank,
                                   [](OpBuilder &, Location, ValueRange) {});
  IRMapping scalars;
  scalars.map(elements, map.getBody()->getArguments());
  auto body = OpBuilder::atBlockEnd(map.getBody());
  for (Operation &scalar : *op.getBody())
    body.clone(scalar, scalars);
  return map->getResult(0);
}

void ShardableGeneric::localize(Operation *operation,
                                LocalContext &context) const {
  auto op = cast<linalg::GenericOp>(operation);
  readIndicesFromInputs(op, context);
  if (isContraction(op))
    context.replace(asMatmul(context.builder(), op));
  else if (isMapOfViews(op))
    context.replace(asMap(context.builder(), op));
}

} // namespace distopt::structured
