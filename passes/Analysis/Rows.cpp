#include "Rows.h"

#include "OpRules.h"

using namespace mlir;
using distopt::dist::shapeOf;

namespace distopt {

static std::optional<Rule> dimsOf(Operation *op) {
  if (op->getNumResults() != 1 ||
      !isa_and_present<nn::NNDialect>(op->getDialect()))
    return std::nullopt;
  if (hasRule(op))
    return ruleOf(op);
  auto composite = dyn_cast<CompositeOpInterface>(op);
  return composite ? composite.relateDims() : std::nullopt;
}

/// Returns the operands whose dim 0 consists of `rows`, unless one of those
/// factors is not of `kind` or also stands elsewhere.
static std::optional<RowOperands>
operandsWith(const Rule &rule, const std::vector<int> &rows, Rule::Kind kind) {
  if (rows.empty() || llvm::any_of(rows, [&](int factor) {
        return rule.factors[factor].kind != kind;
      }))
    return std::nullopt;
  RowOperands found;
  for (const Rule::TensorMap &tensor : rule.operands) {
    found.push_back(!tensor.empty() && tensor[0] == rows);
    for (const std::vector<int> &dim :
         llvm::drop_begin(tensor, found.back() ? 1 : 0))
      if (std::ranges::find_first_of(dim, rows) != dim.end())
        return std::nullopt;
  }
  return found;
}

std::optional<RowOperands> mapsRows(Operation *op) {
  std::optional<Rule> rule = dimsOf(op);
  if (!rule || rule->results[0].empty())
    return std::nullopt;
  if (isa<nn::ReshapeOp>(op)) {
    Sizes from = shapeOf(op->getOperand(0));
    return !from.empty() && from[0] == shapeOf(op->getResult(0))[0]
               ? std::optional(RowOperands{true})
               : std::nullopt;
  }
  std::optional<RowOperands> rows =
      operandsWith(*rule, rule->results[0][0], Rule::Kind::Parallel);
  // Any other op that makes rows of its own tells them apart, as an iota does.
  if (rows && !llvm::is_contained(*rows, true) &&
      !isa<nn::BroadcastOp, nn::ConstantOp>(op))
    return std::nullopt;
  return rows;
}

std::optional<RowOperands> reducesRows(OpOperand &operand) {
  std::optional<Rule> rule = dimsOf(operand.getOwner());
  // A lookup's table has reduced rows too, but they are told apart.
  if (!rule || shapeOf(operand.get()).empty() || rule->routing ||
      (!isa<nn::ReduceOp, nn::ScatterAddOp>(operand.getOwner()) &&
       !isContraction(operand.getOwner())))
    return std::nullopt;
  return operandsWith(*rule, rule->operands[operand.getOperandNumber()][0],
                      Rule::Kind::Reduced);
}

} // namespace distopt
