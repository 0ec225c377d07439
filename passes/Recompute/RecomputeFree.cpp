// Recomputes the forward values that cost the backward pass no extra memory
// traffic. These are views, and short elementwise formulas of values that are
// saved anyway, provided that the formula's backward users can fuse it.
//
//   forward:   s = sigmoid(x); y = mul(x, s)
//   backward:  reads both x and s in elementwise ops
//
// Here `x` is saved, and the backward kernel computes `s` again. If a matmul of
// the backward pass read `s`, then `s` would have to be in memory, and would be
// saved.

#include "BackwardPass.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Cloner.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/TensorExpression.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_RECOMPUTEFREE
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Finds the values that the backward pass can compute inside its kernels, from
/// other values that it needs anyway.
class FreeValues {
public:
  OpSet find(Block &body) {
    for (Operation &op : body)
      if (isIn(Phase::Forward, &op))
        decide(&op);
    return {llvm::from_range, llvm::make_first_range(costs)};
  }

private:
  /// How the backward pass wants a value, directly or through views.
  enum class Demand : uint8_t { None, InKernels, InMemory };

  static Demand demandOf(OpOperand &use) {
    Operation *user = use.getOwner();
    if (isFreeView(user))
      return demandOf(user);
    if (!isBackward(user))
      return Demand::None;
    return canFuse(use) ? Demand::InKernels : Demand::InMemory;
  }

  static Demand demandOf(Operation *op) {
    Demand demand = Demand::None;
    for (OpOperand &use : op->getUses())
      demand = std::max(demand, demandOf(use));
    return demand;
  }

  /// Returns how many ops the backward pass runs to get `value`, or nothing if
  /// a tensor would have to be saved just for that purpose.
  std::optional<int> costOf(Value value) const {
    Operation *op = value.getDefiningOp();
    if (!isIn(Phase::Forward, op) || op->hasTrait<Rematerializable>())
      return 0;
    if (isFreeView(op))
      return costOf(op->getOperand(0));
    if (auto found = costs.find(op); found != costs.end())
      return found->second;
    return demandOf(op) == Demand::None ? std::nullopt : std::optional(0);
  }

  void decide(Operation *op) {
    constexpr int kMostOps = 10;
    if (isFreeView(op) || op->hasTrait<Rematerializable>()) {
      costs[op] = 0;
      return;
    }
    if (!isa<ElementOpInterface>(op) || demandOf(op) == Demand::InMemory)
      return;
    int total = 1;
    for (Value operand : op->getOperands())
      total += costOf(operand).value_or(kMostOps);
    if (total <= kMostOps)
      costs[op] = total;
  }

  /// The ops that are computed again where needed, and at what cost.
  DenseMap<Operation *, int> costs;
};

/// Adds the ops that make a backward op's masks from smaller tensors.
void addMaskOps(Block &body, OpSet &repeated) {
  SetVector<std::pair<Operation *, int64_t>> ops;
  for (auto library : body.getOps<LibraryOpInterface>())
    for (OpOperand &operand : library->getOpOperands())
      if (isBackward(library) &&
          library.isMaskOperand(operand.getOperandNumber()))
        ops.insert(
            {operand.get().getDefiningOp(), matrixSizeOf(operand.get())});
  for (size_t next = 0; next < ops.size(); ++next) {
    auto [op, least] = ops[next];
    if (!isa_and_present<ElementOpInterface, ViewOpInterface, ConstraintOp>(
            op) ||
        typicalElementsOf(op->getResult(0)) < least)
      continue;
    repeated.insert(op);
    for (Value operand : op->getOperands())
      ops.insert({operand.getDefiningOp(), least});
  }
}

void recomputeFreeValues(func::FuncOp function) {
  Block &body = function.front();
  auto always = [](Operation *) { return true; };
  OpSet free = FreeValues().find(body), views;
  addMaskOps(body, free);
  repeatInBackwardPass(body, free, always);
  for (Operation &op : body)
    if (isIn(Phase::InputGradient, &op) && isFreeView(&op))
      views.insert(&op);
  repeatInBackwardPass(body, views, always);
}

struct RecomputeFreePass
    : ModulePass<impl::RecomputeFreeBase<RecomputeFreePass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function =
        requireBackwardPhases(module, State::Complete);
    if (succeeded(function))
      recomputeFreeValues(*function);
    return function;
  }
};

} // namespace
} // namespace distopt
