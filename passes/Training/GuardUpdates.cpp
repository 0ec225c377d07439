// `nn-guard-updates` keeps a step whose run-time checks fail from changing any
// state. A check is a result that is zero when all is well. Each update becomes
// a select:
//
//   applies = (check1 == 0 and check2 == 0) or waived
//   next    = select(applies, next, old)

#include "Writes.h"
#include "distopt/NN/Expr.h"
#include "distopt/NN/Signature.h"
#include "distopt/Program/TensorNames.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_GUARDUPDATES
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Moves the builder to the first place where all of the values exist.
void insertAfterAll(OpBuilder &builder, ValueRange values) {
  Operation *last = nullptr;
  for (Value value : values)
    if (Operation *op = value.getDefiningOp();
        op && (!last || last->isBeforeInBlock(op)))
      last = op;
  if (last)
    builder.setInsertionPointAfter(last);
  else
    builder.setInsertionPointToStart(values.front().getParentBlock());
}

void guardUpdates(func::FuncOp function) {
  Operation *end = function.front().getTerminator();
  SmallVector<Value> checks;
  for (auto [result, value] : llvm::enumerate(end->getOperands()))
    if (function.getResultAttr(result, kCheck))
      checks.push_back(value);
  Writes writes = findWrites(function);
  if (checks.empty() || writes.empty())
    return;

  InheritingBuilder builder(end);
  builder.setPlace(phaseOnly(builder.getContext(), Phase::After));
  nn::SignatureEditor editor(function);
  insertAfterAll(builder, checks);
  Value waived =
      editor.addArgument(RankedTensorType::get({}, builder.getI1Type()),
                         std::string(kWaiverName), Role::Setting);
  nn::Expr applies = nn::Expr::splat(builder, waived.getType(), 1);
  for (Value check : checks)
    applies = applies.apply<nn::AndOp>(
        Value(applies.with(check).compare(nn::Comparison::eq, 0)));
  applies = applies.apply<nn::OrOp>(waived);

  // Each select directly follows its update, so that the two fuse into one
  // kernel.
  for (auto [argument, result] : writes) {
    Value &next = editor.results[result].value;
    insertAfterAll(builder, {applies, next});
    builder.setLoc(argument.getLoc());
    next = applies.broadcast(shapeOf(next)).select(next, argument);
  }
}

struct GuardUpdatesPass : ModulePass<impl::GuardUpdatesBase<GuardUpdatesPass>> {
  static bool hasChecks(func::FuncOp function) {
    return llvm::any_of(llvm::seq(function.getNumResults()), [&](unsigned i) {
      return bool(function.getResultAttr(i, kCheck));
    });
  }

  bool hasWork(ModuleOp module) override {
    return llvm::any_of(module.getOps<func::FuncOp>(), hasChecks);
  }

  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
    if (succeeded(function))
      guardUpdates(*function);
    return function;
  }
};

} // namespace
} // namespace distopt
