// Recognizes attention's scores by shape, as a matmul whose result is far
// larger than its operands. It contracts at most 256 elements, and each operand
// gives the result a dim of at least 256, and of at least twice the contracted
// size:
//
//   [8, 1024, 64] x [8, 1024, 64] -> [8, 1024, 1024]    matches, on dims 1, 2
//   [8192, 1024] x [4096, 1024] -> [8192, 4096]         contracts too much

#include "AttentionScores.h"

#include "OpRules.h"

using namespace mlir;

namespace distopt {

std::optional<FreeDims> matchScores(Operation *op, const Shape &shape) {
  // Shorter rows and columns fit in a cache as they are.
  constexpr int64_t kLeastSide = 256, kMostDepth = 256;
  if (!isContraction(op) ||
      !isa<FloatType>(getElementTypeOrSelf(op->getResult(0))) ||
      product(shape) < kLeastSide * kLeastSide)
    return std::nullopt;
  const Rule &rule = ruleOf(op);
  int64_t depth = 1;
  for (const Rule::SizedFactor &factor : rule.factors)
    depth *= factor.kind == Rule::Kind::Reduced ? factor.size : 1;
  if (!rule.heavy || depth > kMostDepth)
    return std::nullopt;

  FreeDims dims{};
  for (size_t side : {0, 1}) {
    int64_t longest = 0;
    for (auto [dim, factors] : llvm::enumerate(rule.results[0]))
      if (!llvm::is_contained(rule.operands[1 - side], factors) &&
          shape[dim] > longest)
        longest = shape[dims[side] = dim];
    if (longest < std::max(kLeastSide, 2 * depth))
      return std::nullopt;
  }
  return dims;
}

bool worksOnSlices(Operation *op) {
  if (auto contraction = dyn_cast<ContractionOpInterface>(op))
    return op->getNumOperands() == 2 && op->getNumRegions() == 0 &&
           contraction.isContraction();
  if (isa<nn::ReduceOp, nn::ReshapeOp, nn::TransposeOp, nn::BroadcastOp>(op))
    return true;
  return isa_and_present<nn::NNDialect>(op->getDialect()) &&
         isa<ElementOpInterface>(op) &&
         op->hasTrait<OpTrait::SameOperandsAndResultShape>();
}

} // namespace distopt
