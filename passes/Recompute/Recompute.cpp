#include "Recompute.h"

#include "passes/Analysis/Bodies.h"

#include <unordered_map>

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

using OpSet = DenseSet<Operation *>;

/// Whether the op's result holds no more than its operand, which is no larger.
bool isFreeView(Operation *op) {
  if (auto convert = dyn_cast<nn::ConvertOp>(op))
    return convert.getInput().getType().getElementTypeBitWidth() <
           convert.getType().getElementTypeBitWidth();
  return isa<ViewOpInterface, LocalSliceOp>(op);
}

bool isIn(Phase phase, Operation *op) {
  return op && getPlace(op) && getPlace(op).getPhase() == phase;
}

constexpr std::array kBackwardPhases{Phase::Backward, Phase::InputGradient,
                                     Phase::WeightGradient};

bool isBackward(Operation *op) {
  return llvm::any_of(kBackwardPhases,
                      [&](Phase phase) { return isIn(phase, op); });
}

/// Has the backward tasks use their own copies of some ops of their chunk's
/// earlier tasks.
class Repeater {
public:
  explicit Repeater(const OpSet &repeated) : repeated(repeated) {}

  /// What the input gradients have computed again, the weight gradients take
  /// from them, unless it `isFree`.
  void run(Block &body, function_ref<bool(Operation *)> isFree) {
    for (Phase phase : kBackwardPhases) {
      for (Operation &op : body)
        if (isIn(phase, &op))
          useCopies(&op, &op);
      std::erase_if(copies, [&](auto each) { return isFree(each.first); });
    }
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
      if (repeated.contains(&op) && op.use_empty())
        op.erase();
  }

private:
  void useCopies(Operation *op, Operation *user) {
    for (OpOperand &operand : op->getOpOperands())
      if (auto result = dyn_cast<OpResult>(operand.get());
          result && repeated.contains(result.getOwner()) &&
          getPlace(result).getChunk() == getPlace(user).getChunk() &&
          getPlace(result).getPhase() < getPlace(user).getPhase())
        operand.set(copyOf(result.getOwner(), user)
                        ->getResult(result.getResultNumber()));
  }

  Operation *copyOf(Operation *op, Operation *user) {
    if (auto known = copies.find(op); known != copies.end())
      return known->second;
    Operation *copy = op->clone();
    useCopies(copy, user);
    InheritingBuilder(user).insert(copy);
    return copies[op] = copy;
  }

  const OpSet &repeated;
  std::unordered_map<Operation *, Operation *> copies;
};

/// Whether a forward op outside of `group` needs the op's results.
bool leaves(Attribute group, Operation *op) {
  return llvm::any_of(op->getUsers(), [&](Operation *user) {
    Attribute mark = user->getDiscardableAttr(kRecompute);
    if (isBackward(user) || mark == group)
      return false;
    return !isa_and_present<UnitAttr>(mark) || leaves(group, user);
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
    bool isMarked = mark && (isa<UnitAttr>(mark) || !leaves(mark, &op));
    // Rather than pieces, their sum is saved.
    if (op.hasTrait<Relayout>() && !isFound(op.getOperand(0)) &&
        !getLayout(op.getOperand(0)).partial.empty())
      continue;
    if (isMarked || (isFreeView(&op) && isFound(op.getOperand(0))))
      found.insert(&op);
  }
  return found;
}

/// The backward pass's own views of forward values stand beside those values.
/// There they would have all layers recomputed before the first is needed.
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

/// Finds the values that the backward pass can make inside its kernels, from
/// others that it needs anyway.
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

  /// The ops that it takes the backward pass to have `value`, if it can have it
  /// without saving anything of that size for the purpose.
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

} // namespace

void recomputeMarkedOps(func::FuncOp function) {
  OpSet marked = findMarked(function.front());
  for (Operation *op : opsIn(function))
    op->removeDiscardableAttr(kRecompute);
  if (marked.empty())
    return;
  sinkBackwardViews(function.front());
  Repeater(marked).run(function.front(), isFreeView);
}

void recomputeFreeValues(func::FuncOp function) {
  Block &body = function.front();
  auto always = [](Operation *) { return true; };
  OpSet free = FreeValues().find(body), views;
  Repeater(free).run(body, always);
  for (Operation &op : body)
    if (isIn(Phase::InputGradient, &op) && isFreeView(&op))
      views.insert(&op);
  Repeater(views).run(body, always);
}

} // namespace distopt
