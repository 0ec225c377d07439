#include "Logits.h"

#include "OpRules.h"

using namespace mlir;
using distopt::dist::shapeOf;

namespace distopt {

static bool reachesExponential(Value tensor, int depth = 12) {
  return depth > 0 && llvm::any_of(tensor.getUsers(), [&](Operation *user) {
           return isa<nn::ExpOp, nn::SoftmaxOp, nn::LogSumExpOp,
                      nn::CrossEntropyOp>(user) ||
                  (isa<ElementOpInterface, ViewOpInterface, dist::ConstraintOp>(
                       user) &&
                   llvm::equal(
                       ArrayRef(shapeOf(user->getResult(0))).take_back(),
                       ArrayRef(shapeOf(tensor)).take_back()) &&
                   reachesExponential(user->getResult(0), depth - 1));
         });
}

std::optional<Head> Head::of(Operation *op, const Sizes &shape) {
  // A block of half as many rows as the matrix is wide takes no more memory
  // than the matrix, and is long enough that adding to the matrix's gradient
  // costs little.
  constexpr int64_t kLeastRows = 1024, kMostRows = 2048;
  if (shape.size() < 2 || !shape.back().isStatic() ||
      distopt::product(shape) == 0 || !isContraction(op) ||
      !isa<FloatType>(getElementTypeOrSelf(op->getResult(0))))
    return std::nullopt;
  const Rule &rule = ruleOf(op);
  ArrayRef<std::vector<int>> result = rule.results[0];
  unsigned weight = llvm::is_contained(rule.operands[1], result.back()) ? 1 : 0;
  ArrayRef<std::vector<int>> matrix = rule.operands[weight],
                             rows = rule.operands[1 - weight];
  if (matrix.size() != 2 || rows.empty() ||
      rows.drop_back() != result.drop_back() ||
      llvm::is_contained(result, rows.back()) ||
      !reachesExponential(op->getResult(0)))
    return std::nullopt;
  int64_t width = shapeOf(op->getOperand(1 - weight)).back().typical();
  return Head{op, weight, distopt::product(shape) / shape.back(), shape.back(),
              std::clamp(width / 2, kLeastRows, kMostRows)};
}

bool Head::isLarge() const {
  constexpr int64_t kLeastLogits = 1 << 22;
  return (rows * classes).typical() >= kLeastLogits &&
         2 * classes >=
             3 * shapeOf(product->getOperand(1 - weight)).back().typical();
}

bool Head::isWide(Value tensor) const {
  Sizes shape = shapeOf(tensor), logits = shapeOf(product->getResult(0));
  return !shape.empty() && shape.back() == logits.back() &&
         distopt::product(shape) == distopt::product(logits);
}

} // namespace distopt
