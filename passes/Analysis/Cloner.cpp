#include "Cloner.h"

using namespace mlir;

namespace distopt {

void Cloner::useCopies(Operation *op, Operation *user) {
  for (OpOperand &operand : op->getOpOperands())
    if (isa<OpResult>(operand.get()) && isRepeated(operand, user))
      useCopy(operand, user);
}

void Cloner::useCopy(OpOperand &operand, Operation *user) {
  auto result = cast<OpResult>(operand.get());
  Operation *copy = copyOf(result.getOwner());
  if (!copy) {
    copy = copies[result.getOwner()] = result.getOwner()->clone();
    useCopies(copy, user);
    dist::InheritingBuilder(user).insert(copy);
  }
  operand.set(copy->getResult(result.getResultNumber()));
}

Operation *Cloner::copyOf(Operation *op) const {
  auto found = copies.find(op);
  return found == copies.end() ? nullptr : found->second;
}

void Cloner::forgetCopies(function_ref<bool(Operation *)> holds) {
  std::erase_if(copies, [&](auto each) { return holds(each.first); });
}

Operation *copyForUse(OpOperand &use) {
  auto result = cast<OpResult>(use.get());
  OpBuilder builder(result.getContext());
  builder.setInsertionPointAfter(result.getOwner());
  Operation *copy = builder.clone(*result.getOwner());
  use.set(copy->getResult(result.getResultNumber()));
  return copy;
}

void eraseUnused(Block &body, function_ref<bool(Operation *)> mayGo) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (op.use_empty() && mayGo(&op))
      op.erase();
}

} // namespace distopt
