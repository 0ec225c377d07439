// Producer-consumer fusion. The pass only decides which results of elementwise
// ops are *stored*, and marks those ops with `exec.fusion`, whose value numbers
// the kernel that stores them. Any other result is computed inside each kernel
// that reads it (see Kernels/KernelBuilder.cpp).
//
// Ops are visited from last to first, so that an op's readers are known. A
// result is stored if:
//
// - a reader needs it in memory, as a GEMM, a collective or a return does;
// - a reader would compute an element more than once, as through a broadcast;
// - several kernels read it, and it is not cheap to recompute.
//
// The last two do not apply to a widening conversion, to a value that a few ops
// compute from its position alone, or to a mask that they compute from far
// smaller tensors. For example:
//
//   %0 = nn.exp %v {exec.fusion = 1}     // [8], stored: it is broadcast
//   %1 = nn.broadcast %0 to [0]          // [8, 8], a view
//   %2 = nn.mul %1, %a                   // computed inside kernel 0
//   %3 = nn.tanh %2 {exec.fusion = 0}    // stored: it is returned
//   return %3
//
// Two stored results with a large input in common, such as the two gradients of
// a SwiGLU, share a kernel if the later one can be moved up to the earlier one.

#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/TensorExpression.h"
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

/// How a value is used, looking through the users that are not stored.
struct Demand {
  /// The ops whose kernels would compute or read the value.
  SmallPtrSet<Operation *, 2> readers;
  /// Whether some reader needs the value in memory.
  bool inMemory = false;
  /// Whether some reader would compute an element more than once.
  bool repeated = false;
  /// The readers that read the value at other positions than they write.
  SmallPtrSet<Operation *, 2> indirect;
};

class Fuser {
public:
  void run(Block &body) {
    for (Operation &op : body)
      if (std::optional<int> cost = costWithoutMemory(&op))
        freeCosts[&op] = *cost;
    for (Operation *op = &body.back(); op; op = op->getPrevNode())
      if (isa<ElementOpInterface, ViewOpInterface>(op))
        decide(op);
  }

private:
  /// If a few ops compute the result from its position alone, as in a mask,
  /// returns their number.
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
  /// tensors, as a scaling or a masking does. Recomputing the op in each of
  /// several kernels then reads no more memory than loading its result would.
  /// Ops of one operand, such as `exp`, count as costly, unless they only widen
  /// the operand or cast an argument.
  bool isCheapToRecompute(Operation *op, int depth = 3) const {
    if (widens(op) || (op->hasTrait<CastsElements>() &&
                       isa<BlockArgument>(op->getOperand(0))))
      return true;
    SmallVector<Operation *> large;
    for (Value operand : op->getOperands()) {
      while (auto view = operand.getDefiningOp<ViewOpInterface>())
        operand = view->getOperand(0);
      if (!freeCosts.contains(operand.getDefiningOp()) &&
          dist::numElementsOf(operand).magnitude() >=
              dist::numElementsOf(op->getResult(0)).magnitude())
        large.push_back(operand.getDefiningOp());
    }
    if (op->getNumOperands() == 1 || large.size() != 1 || depth == 0)
      return false;
    return !isa_and_present<ElementOpInterface>(large[0]) ||
           isCheapToRecompute(large[0], depth - 1);
  }

  /// Whether a few ops compute an f32 result from at most two 16-bit tensors,
  /// which a kernel reads as fast as it would read the result.
  static bool isMadeFromNarrow(Operation *op) {
    constexpr size_t kMostOps = 6;
    SetVector<Value> values(op->operand_begin(), op->operand_end());
    int narrow = 0;
    for (size_t next = 0; next < values.size(); ++next) {
      Operation *source = values[next].getDefiningOp();
      if (isPointwise(source) && !widens(source)) {
        values.insert_range(source->getOperands());
        continue;
      }
      if (isa_and_present<nn::SliceOp>(source))
        source = source->getOperand(0).getDefiningOp();
      if (!source || !widens(source) ||
          !isa<FloatType>(getElementTypeOrSelf(source->getOperand(0))) ||
          values.size() > kMostOps)
        return false;
      ++narrow;
    }
    return narrow > 0 && narrow <= 2 &&
           getElementTypeOrSelf(op->getResult(0)).isF32();
  }

  /// Whether a few comparisons and selections make the op's result from tensors
  /// that are far smaller, so that storing it would be the only large cost.
  static bool isMask(Operation *op) {
    constexpr int64_t kLarge = 1 << 16, kGrowth = 64, kMostOps = 24;
    int64_t size = dist::typicalElementsOf(op->getResult(0));
    SetVector<Operation *> ops;
    ops.insert(op);
    int64_t count = 0;
    for (size_t next = 0; size >= kLarge && next < ops.size(); ++next) {
      Operation *each = ops[next];
      if (!isa<ViewOpInterface, nn::IotaOp, nn::ConstantOp, nn::CompareOp,
               nn::SelectOp, nn::ConvertOp, nn::AndOp, nn::OrOp, nn::NotOp,
               nn::AbsOp, nn::AddOp, nn::SubOp, nn::MulOp, nn::NegOp, nn::MinOp,
               nn::MaxOp, nn::DivOp, nn::RemOp>(each) ||
          (!isa<ViewOpInterface>(each) && each->getNumOperands() > 0 &&
           ++count > kMostOps))
        return false;
      for (Value operand : each->getOperands()) {
        if (kGrowth * dist::typicalElementsOf(operand) <= size)
          continue;
        if (!operand.getDefiningOp())
          return false;
        ops.insert(operand.getDefiningOp());
      }
    }
    return size >= kLarge &&
           llvm::any_of(ops,
                        llvm::IsaPred<nn::CompareOp, nn::AbsOp, nn::IotaOp>);
  }

  Demand demandOf(Operation *op) const {
    Demand demand;
    SmallVector<Operation *> readTwice;
    for (OpOperand &use : op->getUses()) {
      Operation *user = use.getOwner();
      if (!isa<ElementOpInterface, ViewOpInterface>(user)) {
        auto bufferOp = dyn_cast<BufferOpInterface>(user);
        demand.inMemory |=
            !bufferOp || !bufferOp.fusesOperand(use.getOperandNumber());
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
      demand.repeated |= passed.repeated ||
                         dist::numElementsOf(user->getResult(0)).magnitude() >
                             dist::numElementsOf(use.get()).magnitude();
    }
    // Two paths into one kernel may ask for two positions, and along a chain of
    // ops the number of positions would double with each op.
    demand.repeated |= llvm::any_of(readTwice, [&](Operation *reader) {
      return demand.indirect.contains(reader);
    });
    return demand;
  }

  /// The values near `op` that it reads at the position that it writes, and
  /// that are not constants or repeated.
  static SetVector<Value> largeInputsOf(Operation *op) {
    constexpr size_t kMostValues = 32;
    SetVector<Value> values(op->operand_begin(), op->operand_end());
    for (size_t next = 0; next < std::min(values.size(), kMostValues); ++next)
      if (Operation *source = values[next].getDefiningOp(); isPointwise(source))
        values.insert_range(source->getOperands());
    values.remove_if([](Value value) {
      return isa_and_present<nn::ConstantOp, nn::IotaOp, nn::BroadcastOp>(
          value.getDefiningOp());
    });
    return values;
  }

  /// Moves a later kernel to just after `op`, if the two have a large input in
  /// common and that kernel needs nothing that comes between them.
  static bool hoist(Operation *sibling, Operation *op) {
    constexpr int64_t kLarge = 1 << 14;
    auto isMap = [](Operation *each) {
      return each->hasTrait<OpTrait::SameOperandsAndResultShape>();
    };
    if (!isMap(op) || !isMap(sibling) || sibling->hasAttr(exec::kStored) ||
        dist::typicalElementsOf(op->getResult(0)) < kLarge ||
        dist::shapeOf(op->getResult(0)) != dist::shapeOf(sibling->getResult(0)))
      return false;
    SetVector<Value> inputs = largeInputsOf(op);
    if (llvm::none_of(largeInputsOf(sibling),
                      [&](Value input) { return inputs.contains(input); }))
      return false;
    SetVector<Operation *> moved;
    moved.insert(sibling);
    for (size_t next = 0; next < moved.size(); ++next)
      for (Value operand : moved[next]->getOperands()) {
        Operation *source = operand.getDefiningOp();
        if (!source || source->isBeforeInBlock(op))
          continue;
        if (source == op || !isa<ElementOpInterface, ViewOpInterface>(source) ||
            source->hasAttr(exec::kFusion))
          return false;
        moved.insert(source);
      }
    SmallVector<Operation *> ordered = moved.takeVector();
    llvm::sort(ordered, [](Operation *a, Operation *b) {
      return b->isBeforeInBlock(a);
    });
    for (Operation *each : ordered)
      each->moveAfter(op);
    return true;
  }

  void decide(Operation *op) {
    Demand demand = demandOf(op);
    bool isShared = demand.readers.size() > 1 && !isCheapToRecompute(op) &&
                    (demand.readers.size() > 2 || !isMadeFromNarrow(op));
    bool isStored = demand.inMemory || op->hasAttr(exec::kStored) ||
                    ((demand.repeated || isShared) && !freeCosts.contains(op) &&
                     !widens(op) && !isMask(op));
    if (!isStored || isa<ViewOpInterface>(op) || op->getNumOperands() == 0 ||
        demand.readers.empty()) {
      demands[op] = std::move(demand);
      return;
    }

    // If the first reader is a kernel that computes the value anyway, position
    // by position, then that kernel stores it too. This is multi-output fusion.
    Operation *first =
        *llvm::min_element(demand.readers, [](Operation *a, Operation *b) {
          return a->isBeforeInBlock(b);
        });
    Attribute number = first->getDiscardableAttr(exec::kFusion);
    bool joins = number && !op->hasAttr(exec::kStored) &&
                 !demand.indirect.contains(first);
    for (Operation *sibling :
         llvm::reverse(ArrayRef(roots).take_back(kSiblingsToTry)))
      if (!joins && !op->hasAttr(exec::kStored) && hoist(sibling, op)) {
        first = sibling;
        number = first->getDiscardableAttr(exec::kFusion);
        joins = true;
      }
    op->setDiscardableAttr(
        exec::kFusion,
        joins ? number : Builder(op).getI64IntegerAttr(std::ssize(roots)));
    if (!joins)
      roots.push_back(op);
    demands[op].readers.insert(joins ? first : op);
  }

  DenseMap<Operation *, int> freeCosts;
  /// The demand that each op passes on to its operands. For an op that is
  /// stored, the only reader is the kernel that stores it.
  DenseMap<Operation *, Demand> demands;
  /// The last op of each kernel, by the kernel's number.
  SmallVector<Operation *> roots;
  static constexpr size_t kSiblingsToTry = 4;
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
