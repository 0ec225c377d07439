// The sharding rule of a `linalg.generic`: each loop is a factor.

#include "Models.h"

using namespace mlir;

namespace distopt::structured {

using Linearity = Rule::Linearity;

/// Whether a block of the loop reads just the same block of each dim that it
/// moves along. In a window or on a diagonal it does not.
static bool canBeCut(linalg::GenericOp op, int64_t loop) {
  return llvm::all_of(op.getIndexingMapsArray(), [&](AffineMap map) {
    auto uses = llvm::make_filter_range(map.getResults(), [&](AffineExpr each) {
      return each.isFunctionOfDim(loop);
    });
    return uses.empty() ||
           (llvm::hasSingleElement(uses) && isa<AffineDimExpr>(*uses.begin()));
  });
}

static Linearity linearityOf(linalg::GenericOp op, std::optional<Fold> fold) {
  if (op.getNumResults() != 1 || op.getNumDpsInputs() == 0 ||
      (!fold && !op.getIndexingMapsArray().back().isPermutation()))
    return Linearity::None;
  if (isContraction(op))
    return Linearity::Separately;
  Block *body = op.getBody();
  Value scalar = fold ? fold->term : body->getTerminator()->getOperand(0);
  Value first = body->getArgument(0);
  if (fold && fold->reduction != Reduction::Sum)
    return scalar == first ? Linearity::FirstOnly : Linearity::None;

  // Blank `outs` are never partial, so they are left out of "any one", and
  // they would keep "all at once" from ever holding.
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
  std::optional<Fold> fold = matchBlankFold(op);
  Loops sequential = sequentialLoops(op);
  Rule rule;
  DenseMap<AffineExpr, int> factorOf;
  SmallVector<int64_t> sizes = op.getStaticLoopRanges();
  for (auto [loop, size] : llvm::enumerate(sizes)) {
    bool isParallel = !llvm::is_contained(sequential, loop);
    if (canBeCut(op, loop) && (isParallel || fold))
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

  rule.reduction = fold ? fold->reduction : Reduction::Sum;
  rule.linearity = linearityOf(op, fold);
  // An outer product is no more work than writing its result.
  rule.heavy = isContraction(op) && product(sizesOf(sequential, sizes)) > 1;
  return rule;
}

} // namespace distopt::structured
