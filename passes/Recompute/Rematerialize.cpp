// `nn-rematerialize` shortens live ranges within one function. If an
// elementwise result is used again much later, and its operands live that long
// anyway, the late user gets a copy of the op to fuse into its kernel.
//
//   square = mul(kept, kept)
//   ...                          an early use of square, and six matmuls
//   add(x, square)               becomes add(x, mul(kept, kept))
//   matmul(y, kept)              keeps `kept` live anyway

#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Cloner.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/OpRules.h"
#include "passes/Verify/States.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_REMATERIALIZE
#include "distopt/Passes/Passes.h.inc"

namespace {

bool isView(Operation *op) { return isa_and_present<ViewOpInterface>(op); }

bool isElementwise(Operation *op) {
  return isa_and_present<ElementOpInterface>(op) &&
         op->hasTrait<OpTrait::SameOperandsAndResultShape>();
}

class Rematerializer {
public:
  void run(Block &body) {
    int64_t matmuls = 0;
    for (Operation &op : body)
      times[&op] = matmuls +=
          isContraction(&op) || isa<nn::GroupedMatmulOp>(op) ? 1 : 0;
    for (Operation &op : body)
      if (isElementwise(&op) && isBetterRepeated(&op))
        repeated.insert(&op);
    if (repeated.empty())
      return;
    Cloner cloner([&](OpOperand &operand, Operation *) {
      return repeated.contains(sourceOf(operand.get()));
    });
    for (Operation &op : body)
      if (!isView(&op))
        for (OpOperand &operand : op.getOpOperands())
          if (Operation *source = sourceOf(operand.get());
              repeated.contains(source) && isLate(&op, source))
            cloner.useCopy(operand);
    eraseUnused(body,
                [](Operation *op) { return isView(op) || isElementwise(op); });
  }

private:
  /// Distance is counted in matmuls. A use within this many is near enough to
  /// keep the value.
  static constexpr int64_t kNearMatmuls = 4;
  static constexpr int kMostOps = 10;

  static Operation *sourceOf(Value value) {
    while (isView(value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    return value.getDefiningOp();
  }

  bool isLate(Operation *user, Operation *op) const {
    return times.at(user) > times.at(op) + kNearMatmuls;
  }

  /// Returns the op's uses, looking through views to their users.
  static SmallVector<OpOperand *> usesOf(Operation *op) {
    SmallVector<OpOperand *> uses;
    for (OpOperand &use : op->getUses())
      if (isView(use.getOwner()) && use.getOperandNumber() == 0)
        uses.append(usesOf(use.getOwner()));
      else
        uses.push_back(&use);
    return uses;
  }

  int64_t lastUseOf(Operation *op) {
    auto [last, isNew] = lastUses.try_emplace(op, 0);
    if (isNew)
      for (OpOperand *use : usesOf(op))
        last->second = std::max(last->second, times.at(use->getOwner()));
    return last->second;
  }

  /// Whether the op's late users can compute it inside their kernels, from
  /// tensors that are live anyway.
  bool isBetterRepeated(Operation *op) {
    if (lastUseOf(op) <= times.at(op) + kNearMatmuls)
      return false;
    for (OpOperand *use : usesOf(op))
      if (!canFuse(*use) && isLate(use->getOwner(), op))
        return false;
    int budget = kMostOps;
    return canCompute(op, lastUseOf(op), budget);
  }

  bool canCompute(Operation *op, int64_t time, int &budget) {
    constexpr int64_t kNegligible = 8;
    auto isAvailable = [&](Value operand) {
      Operation *source = sourceOf(operand);
      if (repeated.contains(source))
        return canCompute(source, time, budget);
      return !source || source->getNumOperands() == 0 ||
             kNegligible * dist::typicalElementsOf(source->getResult(0)) <=
                 dist::typicalElementsOf(operand) ||
             lastUseOf(source) + kNearMatmuls >= time;
    };
    return --budget >= 0 && llvm::all_of(op->getOperands(), isAvailable);
  }

  DenseMap<Operation *, int64_t> times, lastUses;
  DenseSet<Operation *> repeated;
};

struct RematerializePass
    : ModulePass<impl::RematerializeBase<RematerializePass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<SmallVector<func::FuncOp>> functions =
        requireLocalFunctions(module);
    if (failed(functions))
      return failure();
    for (func::FuncOp function : *functions)
      for (Block *body : bodiesOf(function))
        Rematerializer().run(*body);
    return success();
  }
};

} // namespace
} // namespace distopt
