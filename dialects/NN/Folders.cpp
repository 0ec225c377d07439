// The folders and canonicalization patterns of the `nn` ops.

#include "distopt/NN/EinsumSpec.h"
#include "distopt/NN/NN.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;

namespace distopt::nn {

/// Whether a reshape to the type has at most one dim whose size is left open.
static bool hasOneWayToMatch(Type type) {
  return llvm::count(dist::shapeOf(type), kDynamic) < 2;
}

DenseElementsAttr ConstantOp::splatFor(Type type, Attribute element) {
  return DenseElementsAttr::get(dist::shapeOf(type).isStatic()
                                    ? cast<ShapedType>(type)
                                    : dist::withShape(type, {}),
                                element);
}

/// A view of a splat is a splat, and a view that `changesNothing` is its input.
static OpFoldResult foldView(Operation *op, Attribute input,
                             bool changesNothing) {
  Type type = op->getResult(0).getType();
  if (changesNothing && type == op->getOperand(0).getType() &&
      (!isa<ReshapeOp>(op) || hasOneWayToMatch(type)))
    return op->getOperand(0);
  auto dense = dyn_cast_if_present<DenseElementsAttr>(input);
  if (dense && dense.isSplat() && !dense.empty() && !dist::hasUnnamedDim(type))
    return ConstantOp::splatFor(type, dense.getSplatValue<Attribute>());
  return {};
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

OpFoldResult ReshapeOp::fold(FoldAdaptor adaptor) {
  // A single reshape matches several dynamic dims in order, which the two
  // reshapes need not do.
  if (auto inner = getInput().getDefiningOp<ReshapeOp>();
      inner && hasOneWayToMatch(getType())) {
    if (inner.getInput().getType() == getType())
      return inner.getInput();
    setOperand(inner.getInput());
    return getResult();
  }
  return foldView(*this, adaptor.getInput(), true);
}

OpFoldResult TransposeOp::fold(FoldAdaptor adaptor) {
  if (auto inner = getInput().getDefiningOp<TransposeOp>()) {
    setPermutation(llvm::map_to_vector(getPermutation(), [&](int64_t dim) {
      return inner.getPermutation()[dim];
    }));
    setOperand(inner.getInput());
    return getResult();
  }
  return foldView(*this, adaptor.getInput(), llvm::is_sorted(getPermutation()));
}

OpFoldResult BroadcastOp::fold(FoldAdaptor adaptor) {
  if (auto inner = getInput().getDefiningOp<BroadcastOp>()) {
    setDims(llvm::map_to_vector(inner.getDims(),
                                [&](int64_t dim) { return getDims()[dim]; }));
    setOperand(inner.getInput());
    return getResult();
  }
  return foldView(*this, adaptor.getInput(), true);
}

OpFoldResult SliceOp::fold(FoldAdaptor adaptor) {
  // A shape assertion is checked against the slice that it is on, so that slice
  // must stay.
  if (llvm::any_of((*this)->getUsers(), llvm::IsaPred<WithShapeOp>))
    return {};
  return foldView(
      *this, adaptor.getInput(),
      llvm::all_of(getSteps(), [](int64_t step) { return step > 0; }));
}

OpFoldResult DynamicSliceOp::fold(FoldAdaptor adaptor) {
  return foldView(*this, adaptor.getInput(), !dist::hasUnnamedDim(getType()));
}

OpFoldResult ConvertOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : OpFoldResult();
}

OpFoldResult ReduceOp::fold(FoldAdaptor) {
  return getDims().empty() ? getInput() : OpFoldResult();
}

OpFoldResult MulOp::fold(FoldAdaptor adaptor) {
  auto isOne = [](Attribute value) {
    return value && matchPattern(value, m_OneFloat());
  };
  if (isOne(adaptor.getLhs()))
    return getRhs();
  return isOne(adaptor.getRhs()) ? getLhs() : OpFoldResult();
}

/// Moves transposes of the operands into the spec, so that a weight is the
/// matmul's own operand however it is stored.
static LogicalResult absorbTransposes(MatmulOp op, PatternRewriter &rewriter) {
  EinsumSpec spec(op.getSpec());
  std::array<std::string, 2> letters{spec.lhs.str(), spec.rhs.str()};
  for (OpOperand &operand : op->getOpOperands()) {
    auto transpose = operand.get().getDefiningOp<TransposeOp>();
    if (!transpose)
      continue;
    std::string &own = letters[operand.getOperandNumber()];
    std::string transposed = own;
    for (auto [letter, dim] : llvm::zip(transposed, transpose.getPermutation()))
      own[dim] = letter;
    rewriter.modifyOpInPlace(op, [&] {
      operand.set(transpose.getInput());
      op.setSpec(EinsumSpec::join(letters[0], letters[1], spec.result));
    });
    return success();
  }
  return failure();
}

/// If a transpose is a matmul's only user, the matmul writes its result in the
/// transposed order instead.
static LogicalResult absorbResultTranspose(TransposeOp transpose,
                                           PatternRewriter &rewriter) {
  auto op = transpose.getInput().getDefiningOp<MatmulOp>();
  if (!op || !op->hasOneUse() || op->hasAttr(dist::kSharding))
    return failure();
  EinsumSpec spec(op.getSpec());
  std::string result;
  for (int64_t dim : transpose.getPermutation())
    result += spec.result[dim];
  rewriter.modifyOpInPlace(op, [&] {
    op.setSpec(EinsumSpec::join(spec.lhs, spec.rhs, result));
    op.getResult().setType(transpose.getType());
  });
  rewriter.replaceOp(transpose, op);
  return success();
}

void MatmulOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                           MLIRContext *) {
  patterns.add(absorbTransposes).add(absorbResultTranspose);
}

} // namespace distopt::nn
