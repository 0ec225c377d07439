#include "ExpertSide.h"

#include "distopt/NN/EinsumSpec.h"
#include "passes/Analysis/OpRules.h"
#include "passes/Analysis/TensorExpression.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

static int64_t bitsOf(Value tensor) {
  return typicalElementsOf(tensor) *
         getElementTypeOrSelf(tensor).getIntOrFloatBitWidth();
}

/// A scatter of rows by their own indices, as in the gradient of the experts'
/// biases, is a sum over the ranks wherever its rows are.
static std::optional<RowOperands> rowOperandsOf(Operation *op) {
  return isa<nn::ScatterAddOp>(op) ? reducesRows(op->getOpOperand(0))
                                   : mapsRows(op);
}

char ExpertSide::rowsOf(OpOperand &operand) {
  unsigned number = operand.getOperandNumber();
  if (auto routed = dyn_cast<nn::RoutedMatmulOp>(operand.getOwner())) {
    nn::EinsumSpec spec(routed.getSpec());
    char letter = std::array{spec.lhs[0], spec.rhs[0], '*'}[number];
    return letter == '*' ? '-' : letter;
  }
  return (*rowOperandsOf(operand.getOwner()))[number] ? 'p' : '-';
}

bool ExpertSide::givesPairs(Operation *op) {
  auto routed = dyn_cast<nn::RoutedMatmulOp>(op);
  return routed ? nn::EinsumSpec(routed.getSpec()).result[0] == 'p'
                : !isa<nn::ScatterAddOp>(op);
}

bool ExpertSide::isThere(OpOperand &operand) const {
  Operation *source = operand.get().getDefiningOp();
  return ops.contains(source) && givesPairs(source) && rowsOf(operand) == 'p';
}

/// An op qualifies if its shards need neither other ranks nor their own place
/// in the global tensors.
bool ExpertSide::canRunThere(Operation *op) const {
  if (!op || !rowOperandsOf(op))
    return false;
  Value result = op->getResult(0);
  if (bool isScatter = isa<nn::ScatterAddOp>(op);
      isScatter || op->hasTrait<LooksUp>())
    return getLayout(isScatter ? result : op->getOperand(0))
               .dims[0]
               .isUnsharded() &&
           op->getNumOperands() == 2 && (*rowOperandsOf(op))[1] &&
           op->getAttrOfType<StringAttr>("spec").getValue().starts_with('*') &&
           getLayout(op->getOperand(1)).dims[0] == pairs;
  return (isPointwise(op) || isContraction(op) ||
          isa<nn::ConstantOp, nn::BroadcastOp, nn::ReshapeOp, nn::TransposeOp,
              nn::SliceOp, nn::PadOp, nn::ConcatOp, nn::ReduceOp>(op)) &&
         getLayout(result).dims[0] == pairs &&
         !ruleOf(op).fetches(layoutsOf(op->getOperands()), layoutsOf(result));
}

bool ExpertSide::isBetterMadeThere(Value tensor) const {
  Operation *op = tensor.getDefiningOp();
  if (!canRunThere(op) || !givesPairs(op) || isContraction(op))
    return false;
  int64_t sent = 0;
  for (OpOperand &operand : op->getOpOperands())
    if (rowsOf(operand) == 'p' && !isBetterMadeThere(operand.get()))
      sent += bitsOf(operand.get());
  return sent < bitsOf(tensor);
}

bool ExpertSide::sendsLess(Operation *op) const {
  int64_t saved = givesPairs(op) ? -bitsOf(op->getResult(0)) : 0;
  for (OpOperand &operand : op->getOpOperands())
    if (rowsOf(operand) == 'p')
      saved +=
          isThere(operand) ? bitsOf(operand.get()) : -bitsOf(operand.get());
  return saved > 0 || !givesPairs(op);
}

ExpertSide::ExpertSide(ArrayRef<nn::RoutedMatmulOp> matmuls)
    : pairs(DimLayout::join(
          getLayout(nn::RoutedMatmulOp(matmuls.front()).getIds()).dims)) {
  DenseSet<Operation *> routed(matmuls.begin(), matmuls.end()), ahead = routed;
  for (Operation *op = matmuls.front(); !ahead.empty();
       op = op->getNextNode()) {
    if (!ahead.erase(op) ||
        !(routed.contains(op) ||
          (canRunThere(op) &&
           llvm::any_of(op->getOpOperands(),
                        [&](OpOperand &operand) { return isThere(operand); }))))
      continue;
    ops.insert(op);
    if (givesPairs(op))
      ahead.insert_range(op->getUsers());
  }
  DenseSet<Operation *> needless;
  for (Operation *op : llvm::reverse(ops))
    if (!routed.contains(op) && !sendsLess(op) &&
        llvm::none_of(op->getUses(), [&](OpOperand &use) {
          return ops.contains(use.getOwner()) &&
                 !needless.contains(use.getOwner()) && isThere(use);
        }))
      needless.insert(op);
  ops.remove_if([&](Operation *op) { return needless.contains(op); });
}

} // namespace distopt
