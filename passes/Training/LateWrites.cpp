#include "LateWrites.h"

#include "FullPrecision.h"
#include "Writes.h"
#include "passes/Analysis/Provenance.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

/// Returns the ops that compute the value, in order. The list is empty if one
/// of those ops must stay in the forward pass.
static SmallVector<Operation *> findLightOps(Value value) {
  SetVector<Operation *> ops;
  ops.insert(value.getDefiningOp());
  for (size_t next = 0; next < ops.size(); ++next) {
    Operation *op = ops[next];
    if (!isa<ConstraintOp>(op) &&
        (!isa_and_present<nn::NNDialect>(op->getDialect()) ||
         op->getNumRegions() > 0 || ruleOf(op).heavy))
      return {};
    for (Value operand : op->getOperands())
      if (Operation *source = operand.getDefiningOp())
        ops.insert(source);
  }
  SmallVector<Operation *> ordered = ops.takeVector();
  llvm::sort(ordered,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return ordered;
}

void postponeWrites(func::FuncOp function, Role role) {
  Operation *end = function.front().getTerminator();
  SmallVector<OpOperand *> writes;
  for (auto [argument, result] : findWrites(function))
    if (TensorAttrs(argument).role() == role &&
        end->getOperand(result).getDefiningOp())
      writes.push_back(&end->getOpOperand(result));
  if (writes.empty())
    return;

  Provenance provenance(function);
  OpBuilder builder(end);
  for (OpOperand *write : writes) {
    if (!provenance.isWeight(write->get()))
      continue;
    IRMapping copies;
    for (Operation *op : findLightOps(write->get())) {
      // Constraints say how the model's layers want a weight.
      if (isa<ConstraintOp>(op))
        copies.map(op->getResult(0), copies.lookupOrDefault(op->getOperand(0)));
      else
        setPlace(builder.clone(*op, copies),
                 phaseOnly(builder.getContext(), Phase::After));
    }
    write->set(copies.lookupOrDefault(write->get()));
  }
}

void postponeTrainingWrites(func::FuncOp function) {
  postponeWrites(function, Role::Frozen);
  // The forward pass must read a written parameter in full precision. The ops
  // that do so are marked before the write is postponed, while they can still
  // be found from it.
  if (dist::getModuleAttr(function, nn::kPrecision))
    markWrittenWeights(function);
  postponeWrites(function, Role::Parameter);
}

} // namespace distopt
