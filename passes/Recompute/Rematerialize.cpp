#include "passes/Analysis/Bodies.h"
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
      times[&op] = matmuls += isa<nn::MatmulOp>(op) ? 1 : 0;
    for (Operation &op : body)
      if (isElementwise(&op) && isBetterRepeated(&op))
        repeated.insert(&op);
    if (repeated.empty())
      return;
    for (Operation &op : body)
      if (!isView(&op))
        for (OpOperand &operand : op.getOpOperands())
          if (Operation *source = sourceOf(operand.get());
              repeated.contains(source) && isLate(&op, source))
            operand.set(copyOf(operand.get(), &op));
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
      if (op.use_empty() && (isView(&op) || isElementwise(&op)))
        op.erase();
  }

private:
  /// Time goes by matmuls, and a layer has a few.
  static constexpr int64_t kShortWhile = 4;
  static constexpr int kMostOps = 10;

  static Operation *sourceOf(Value value) {
    while (isView(value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    return value.getDefiningOp();
  }

  bool isLate(Operation *user, Operation *op) const {
    return times.at(user) > times.at(op) + kShortWhile;
  }

  /// Those of views too, in place of the views.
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
  /// tensors that are there anyway.
  bool isBetterRepeated(Operation *op) {
    if (lastUseOf(op) <= times.at(op) + kShortWhile)
      return false;
    for (OpOperand *use : usesOf(op))
      if (!canFuse(*use) && isLate(use->getOwner(), op))
        return false;
    int budget = kMostOps;
    return canCompute(op, lastUseOf(op), budget);
  }

  bool canCompute(Operation *op, int64_t time, int &budget) {
    constexpr int64_t kNegligible = 8;
    auto isAtHand = [&](Value operand) {
      Operation *source = sourceOf(operand);
      if (repeated.contains(source))
        return canCompute(source, time, budget);
      return !source || source->getNumOperands() == 0 ||
             kNegligible * dist::numElementsOf(source->getResult(0)) <=
                 dist::numElementsOf(operand) ||
             lastUseOf(source) + kShortWhile >= time;
    };
    return --budget >= 0 && llvm::all_of(op->getOperands(), isAtHand);
  }

  Value copyOf(Value value, Operation *user) {
    if (!repeated.contains(sourceOf(value)))
      return value;
    if (!copies.contains(value)) {
      Operation *copy = value.getDefiningOp()->clone();
      for (OpOperand &operand : copy->getOpOperands())
        operand.set(copyOf(operand.get(), user));
      copies[value] = OpBuilder(user).insert(copy)->getResult(0);
    }
    return copies.at(value);
  }

  DenseMap<Operation *, int64_t> times, lastUses;
  DenseSet<Operation *> repeated;
  DenseMap<Value, Value> copies;
};

struct RematerializePass : impl::RematerializeBase<RematerializePass> {
  void runOnOperation() override {
    FailureOr<SmallVector<ModuleOp>> programs =
        requirePrograms(getOperation(), /*pruned=*/true);
    if (failed(programs))
      return signalPassFailure();
    for (ModuleOp program : *programs)
      for (auto function : program.getOps<func::FuncOp>())
        for (Block *body : bodiesOf(function))
          Rematerializer().run(*body);
  }
};

} // namespace
} // namespace distopt
