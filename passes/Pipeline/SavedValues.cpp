#include "SavedValues.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

bool isView(Operation *op) { return isa<ViewOpInterface, LocalSliceOp>(op); }

bool isForward(Operation *op) {
  return op && getPlace(op) && getPlace(op).getPhase() == Phase::Forward;
}

bool isBackwardOf(Operation *user, Operation *op) {
  PlaceAttr place = getPlace(user);
  return place && place.getPhase() == Phase::Backward &&
         place.getChunk() == getPlace(op).getChunk();
}

class Recomputer {
public:
  explicit Recomputer(func::FuncOp function) : body(function.front()) {}

  void run() {
    for (Operation &op : body)
      if (isForward(&op))
        decide(&op);
    for (Operation &op : body)
      for (OpOperand &operand : op.getOpOperands())
        if (Operation *source = operand.get().getDefiningOp();
            costs.contains(source) && isBackwardOf(&op, source))
          operand.set(copyOf(source, &op));
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
      if (costs.contains(&op) && op.use_empty())
        op.erase();
  }

private:
  /// How the backward pass wants a value, directly or through views.
  enum class Demand : uint8_t { None, InKernels, InMemory };

  static Demand demandOf(OpOperand &use) {
    Operation *user = use.getOwner();
    if (isView(user))
      return demandOf(user);
    if (!getPlace(user) || getPlace(user).getPhase() != Phase::Backward)
      return Demand::None;
    auto whole = dyn_cast<BufferOpInterface>(user);
    bool fuses = whole ? whole.fusesOperand(use.getOperandNumber())
                       : isa<ElementOpInterface>(user);
    return fuses ? Demand::InKernels : Demand::InMemory;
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
    if (!isForward(op) || op->hasTrait<Rematerializable>())
      return 0;
    if (isView(op))
      return costOf(op->getOperand(0));
    if (auto found = costs.find(op); found != costs.end())
      return found->second;
    return demandOf(op) == Demand::None ? std::nullopt : std::optional(0);
  }

  void decide(Operation *op) {
    constexpr int kMostOps = 10;
    if (isView(op) || op->hasTrait<Rematerializable>()) {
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

  Value copyOf(Operation *op, Operation *user) {
    if (Value known = copies.lookup(op))
      return known;
    Operation *copy = op->clone();
    for (OpOperand &operand : copy->getOpOperands())
      if (Operation *source = operand.get().getDefiningOp();
          costs.contains(source) && isBackwardOf(user, source))
        operand.set(copyOf(source, user));
    InheritingBuilder(user).insert(copy);
    return copies[op] = copy->getResult(0);
  }

  Block &body;
  /// The ops that are computed again where needed, and at what cost.
  DenseMap<Operation *, int> costs;
  DenseMap<Operation *, Value> copies;
};

} // namespace

void recomputeFreeValues(func::FuncOp function) { Recomputer(function).run(); }

} // namespace distopt
