// Activation checkpointing: the backward pass gets copies of the forward ops
// that are marked `dist.recompute`. Each copy stands just before the first op
// that needs it.
//
// A mark with a number names a group, such as one layer. A result that a
// forward op outside the group uses is a checkpoint, and is saved. A mark
// without a number, as on FSDP's all-gathers, has the op recomputed whoever
// uses it.
//
//   a = exp(w)       group 0     recomputed if the backward pass needs it
//   b = cumsum(a)    group 0     saved, since group 1 uses it
//   c = cos(b)       group 1     recomputed from b

#include "BackwardPass.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Cloner.h"
#include "passes/Analysis/ModulePass.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_RECOMPUTEMARKED
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Whether a forward op outside of `group` needs the op's results.
bool leavesGroup(Attribute group, Operation *op) {
  return llvm::any_of(op->getUsers(), [&](Operation *user) {
    Attribute mark = user->getDiscardableAttr(kRecompute);
    if (isBackward(user) || mark == group)
      return false;
    return !isa_and_present<UnitAttr>(mark) || leavesGroup(group, user);
  });
}

OpSet findMarked(Block &body) {
  OpSet found;
  auto isFound = [&](Value value) {
    return found.contains(value.getDefiningOp());
  };
  for (Operation &op : body) {
    if (!isIn(Phase::Forward, &op) || isa<TransferOp>(op))
      continue;
    Attribute mark = op.getDiscardableAttr(kRecompute);
    bool isMarked = mark && (isa<UnitAttr>(mark) || !leavesGroup(mark, &op));
    // The reduction of a saved partial value is not repeated. The reduced value
    // is saved instead.
    if (op.hasTrait<Relayout>() && !isFound(op.getOperand(0)) &&
        !getLayout(op.getOperand(0)).partial.empty())
      continue;
    if (isMarked || (isFreeView(&op) && isFound(op.getOperand(0))))
      found.insert(&op);
  }
  return found;
}

/// Moves the backward pass's views of forward values down to their first users.
/// Such a view starts out beside the forward value, where it would make all
/// layers be recomputed before the first layer is needed.
void sinkBackwardViews(Block &body) {
  SetVector<Operation *> views;
  auto needsGradient = [&](Value operand) {
    Operation *source = operand.getDefiningOp();
    return isBackward(source) && !views.contains(source);
  };
  for (Operation &op : body)
    if (isBackward(&op) && !op.use_empty() &&
        (op.hasTrait<Rematerializable>() || op.hasTrait<Relayout>()) &&
        llvm::none_of(op.getOperands(), needsGradient))
      views.insert(&op);
  for (Operation *op : llvm::reverse(views))
    op->moveBefore(
        *llvm::min_element(op->getUsers(), [](Operation *a, Operation *b) {
          return a->isBeforeInBlock(b);
        }));
}

/// Says what becomes of a marked op, unless repeating it costs nothing.
void remarkOn(Operation *op, bool isRecomputed) {
  constexpr StringLiteral kPass = "dist-recompute-marked";
  if (isRecomputed && !isFreeView(op))
    remarkDone(op, kPass) << remark::add("{0} is not saved",
                                         op->getName().getStringRef());
  if (isRecomputed)
    return;
  const char *why = "the forward pass uses it outside of its group";
  if (isa<TransferOp>(op))
    why = "it comes from another stage";
  else if (op->hasTrait<Relayout>() &&
           !getLayout(op->getOperand(0)).partial.empty())
    why = "it reduces a partial value that would have to be saved instead";
  remarkMissed(op, kPass) << remark::reason("the result is saved, since {0}",
                                            why);
}

void recomputeMarkedOps(func::FuncOp function) {
  OpSet marked = findMarked(function.front());
  for (Operation &op : function.front())
    if (op.getDiscardableAttr(kRecompute) && isIn(Phase::Forward, &op))
      remarkOn(&op, marked.contains(&op));
  for (Operation *op : opsIn(function))
    op->removeDiscardableAttr(kRecompute);
  if (marked.empty())
    return;
  sinkBackwardViews(function.front());
  repeatInBackwardPass(function.front(), marked, isFreeView);
}

struct RecomputeMarkedPass
    : ModulePass<impl::RecomputeMarkedBase<RecomputeMarkedPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function =
        requireBackwardPhases(module, State::Complete);
    if (succeeded(function))
      recomputeMarkedOps(*function);
    return function;
  }
};

} // namespace
} // namespace distopt
