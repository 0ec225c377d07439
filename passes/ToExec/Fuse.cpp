#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_FUSE
#include "distopt/Passes/Passes.h.inc"

namespace {

bool widens(Operation *op) {
  auto bitsOf = [](Value tensor) {
    return getElementTypeOrSelf(tensor).getIntOrFloatBitWidth();
  };
  return op->getNumOperands() == 1 &&
         op->hasTrait<OpTrait::SameOperandsAndResultShape>() &&
         bitsOf(op->getOperand(0)) < bitsOf(op->getResult(0));
}

/// What the users of a value want of it, seen through ops that are not stored.
struct Demand {
  /// The ops at which it would be computed or read.
  SmallPtrSet<Operation *, 2> readers;
  /// Whether one of those needs it in memory.
  bool inMemory = false;
  /// Whether one would compute some of its elements more than once.
  bool repeated = false;
  /// Those that read it at other positions than they write.
  SmallPtrSet<Operation *, 2> indirect;
};

class Fuser {
public:
  void run(Block &body) {
    for (Operation &op : body)
      if (std::optional<int> cost = costWithoutMemory(&op))
        freeCosts[&op] = *cost;
    for (Operation &op : llvm::reverse(body))
      if (isa<ElementOpInterface, ViewOpInterface>(op))
        decide(&op);
  }

private:
  /// The few ops that make an element from its position alone, as in a mask.
  std::optional<int> costWithoutMemory(Operation *op) const {
    constexpr int kMostOps = 4;
    if (!isa<ElementOpInterface, ViewOpInterface>(op))
      return std::nullopt;
    int cost = isa<ViewOpInterface>(op) || op->getNumOperands() == 0 ? 0 : 1;
    for (Value operand : op->getOperands())
      cost += freeCosts.lookup_or(operand.getDefiningOp(), kMostOps + 1);
    return cost <= kMostOps ? std::optional(cost) : std::nullopt;
  }

  /// Whether the op only combines one tensor with constants and smaller
  /// tensors, as a scaling or a masking does. To compute it in each of several
  /// kernels then reads no more than to load its result. Ops of one operand,
  /// such as `exp`, are the costly ones, unless they only widen it.
  bool isWorthRepeating(Operation *op, int depth = 3) const {
    if (widens(op))
      return true;
    SmallVector<Operation *> large;
    for (Value operand : op->getOperands()) {
      while (auto view = operand.getDefiningOp<ViewOpInterface>())
        operand = view->getOperand(0);
      if (!freeCosts.contains(operand.getDefiningOp()) &&
          dist::numElementsOf(operand) >= dist::numElementsOf(op->getResult(0)))
        large.push_back(operand.getDefiningOp());
    }
    if (op->getNumOperands() == 1 || large.size() != 1 || depth == 0)
      return false;
    return !isa_and_present<ElementOpInterface>(large[0]) ||
           isWorthRepeating(large[0], depth - 1);
  }

  Demand demandOf(Operation *op) const {
    Demand demand;
    SmallVector<Operation *> readTwice;
    for (OpOperand &use : op->getUses()) {
      Operation *user = use.getOwner();
      if (!isa<ElementOpInterface, ViewOpInterface>(user)) {
        auto whole = dyn_cast<BufferOpInterface>(user);
        demand.inMemory |=
            !whole || !whole.fusesOperand(use.getOperandNumber());
        demand.readers.insert(user);
        continue;
      }
      const Demand &passed = demands.at(user);
      for (Operation *reader : passed.readers)
        if (!demand.readers.insert(reader).second)
          readTwice.push_back(reader);
      demand.indirect.insert_range(
          user->hasTrait<OpTrait::SameOperandsAndResultShape>()
              ? passed.indirect
              : passed.readers);
      demand.inMemory |= passed.inMemory;
      demand.repeated |=
          passed.repeated || dist::numElementsOf(user->getResult(0)) >
                                 dist::numElementsOf(use.get());
    }
    // Two paths into one kernel may ask for two positions, and along a chain
    // that would double with each link.
    demand.repeated |= llvm::any_of(readTwice, [&](Operation *reader) {
      return demand.indirect.contains(reader);
    });
    return demand;
  }

  void decide(Operation *op) {
    Demand demand = demandOf(op);
    bool isShared = demand.readers.size() > 1 && !isWorthRepeating(op);
    bool isStored = demand.inMemory ||
                    ((demand.repeated || isShared) && !freeCosts.contains(op));
    if (!isStored || isa<ViewOpInterface>(op) || op->getNumOperands() == 0 ||
        demand.readers.empty()) {
      demands[op] = std::move(demand);
      return;
    }

    // If the first to need it is a kernel that computes it anyway, position by
    // position, then that kernel stores it too.
    Operation *first =
        *llvm::min_element(demand.readers, [](Operation *a, Operation *b) {
          return a->isBeforeInBlock(b);
        });
    Attribute number = first->getDiscardableAttr(exec::kFusion);
    bool joins = number && !demand.indirect.contains(first);
    op->setDiscardableAttr(exec::kFusion,
                           joins ? number
                                 : Builder(op).getI64IntegerAttr(kernels++));
    demands[op].readers.insert(joins ? first : op);
  }

  DenseMap<Operation *, int> freeCosts;
  /// For an op that is stored, just the kernel that computes it.
  DenseMap<Operation *, Demand> demands;
  int64_t kernels = 0;
};

struct FusePass : ModulePass<impl::FuseBase<FusePass>> {
  LogicalResult run(ModuleOp module) override {
    int64_t stored = 0;
    module.walk<WalkOrder::PreOrder>([&](func::FuncOp function) {
      function.walk(
          [](Operation *op) { op->removeDiscardableAttr(exec::kFusion); });
      for (Block *body : bodiesOf(function))
        Fuser().run(*body);
      stored += llvm::count_if(opsIn(function), [](Operation *op) {
        return op->hasAttr(exec::kFusion);
      });
      return WalkResult::skip();
    });
    setStatistic("stored results", stored);
    return success();
  }
};

} // namespace
} // namespace distopt
