// Derives the sharding rule of a `linalg.generic` from its maps and its body.
//
// A loop becomes a factor if every dim that uses it is indexed by that loop
// alone. The factor is parallel if all results have the loop, and reduced if
// the body takes a sum, a maximum or a minimum over it. Every other dim is
// unsharded. For example:
//
//   out[i, j] += a[i, k] * b[k, j]    i and j are parallel; k is reduced
//   out[i] += a[c, i + k] * w[c, k]   c is reduced; i and k are unsharded
//   out[i] *= a[i, j]                 i is parallel; j is unsharded
//
// The body also decides the linearity, which says what may arrive partial.

#include "Models.h"

using namespace mlir;

namespace distopt::structured {

using Linearity = Rule::Linearity;

/// Whether a shard of the loop's iterations reads just the matching shard of
/// each dim that the loop moves along. That fails for a window or a diagonal.
static bool canBeSharded(linalg::GenericOp op, int64_t loop) {
  return llvm::all_of(op.getIndexingMapsArray(), [&](AffineMap map) {
    auto uses = llvm::make_filter_range(map.getResults(), [&](AffineExpr each) {
      return each.isFunctionOfDim(loop);
    });
    return uses.empty() ||
           (llvm::hasSingleElement(uses) && isa<AffineDimExpr>(*uses.begin()));
  });
}

static Linearity linearityOf(linalg::GenericOp op,
                             std::optional<Reducer> reducer) {
  if (op.getNumResults() != 1 || op.getNumDpsInputs() == 0 ||
      (!reducer && !op.getIndexingMapsArray().back().isPermutation()))
    return Linearity::None;
  if (isContraction(op))
    return Linearity::Separately;
  Block *body = op.getBody();
  Value scalar = reducer ? reducer->term : body->getTerminator()->getOperand(0);
  Value first = body->getArgument(0);
  if (reducer && reducer->reduction != Reduction::Sum)
    return scalar == first ? Linearity::FirstOnly : Linearity::None;

  // Blank `outs` are never partial, so `Separately` need not hold for them, and
  // `Together` could never apply.
  if (!op->hasAttr(kBlankOuts)) {
    if (isLinearIn(scalar, body->getArguments()))
      return Linearity::Together;
  } else if (llvm::all_of(op.getRegionInputArgs(), [&](Value element) {
               return isLinearIn(scalar, element);
             })) {
    return Linearity::Separately;
  }
  return isLinearIn(scalar, first) ? Linearity::FirstOnly : Linearity::None;
}

Rule ShardableGeneric::getRule(Operation *operation) const {
  auto op = cast<linalg::GenericOp>(operation);
  std::optional<Reducer> reducer = matchBlankReducer(op);
  Loops sequential = sequentialLoops(op);
  Rule rule;
  DenseMap<AffineExpr, int> factorOf;
  SmallVector<int64_t> sizes = op.getStaticLoopRanges();
  for (auto [loop, size] : llvm::enumerate(sizes)) {
    bool isParallel = !llvm::is_contained(sequential, loop);
    if (canBeSharded(op, loop) && (isParallel || reducer))
      factorOf[getAffineDimExpr(loop, op.getContext())] = rule.addFactor(
          size, isParallel ? Rule::Kind::Parallel : Rule::Kind::Reduced);
  }
  for (OpOperand &operand : op->getOpOperands()) {
    Rule::TensorMap &tensor = rule.operands.emplace_back();
    for (auto [index, size] :
         llvm::zip(op.getMatchingIndexingMap(&operand).getResults(),
                   op.getShape(&operand)))
      tensor.push_back({factorOf.contains(index)
                            ? factorOf[index]
                            : rule.addFactor(size, Rule::Kind::Unsharded)});
    if (op.isDpsInit(&operand))
      rule.results.push_back(tensor);
  }

  rule.reduction = reducer ? reducer->reduction : Reduction::Sum;
  rule.linearity = linearityOf(op, reducer);
  // An outer product is no more work than writing its result.
  rule.heavy = isContraction(op) && product(sizesOf(sequential, sizes)) > 1;
  return rule;
}

} // namespace distopt::structured
