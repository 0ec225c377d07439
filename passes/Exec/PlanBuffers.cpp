// Buffer planning, which XLA calls buffer assignment, gives each temporary a
// fixed offset in its function's arena. The ops are numbered in order, a buffer
// lives from its first use to its last, and `packArena` lets buffers share
// memory if they are never live together. A call counts as one buffer, of the
// size of the callee's arena.
//
// For example, with three buffers of 1024 bytes:
//
//   exec.copy %a into %b
//   exec.copy %b into %c
//
// %a is dead before %c is live, so the two get one offset and the arena has
// 2048 bytes. If the first copy ran on another stream, %a and %b would be live
// from that copy's fork to its join (see AsyncLiveRanges.h).
//
// Where sizes are named, the buffers keep their lifetimes, and are packed anew
// each time that the sizes are bound. `exec.arena` is then that of the example.

#include "AsyncLiveRanges.h"
#include "distopt/Passes/Passes.h"
#include "distopt/Program/Instructions.h"
#include "distopt/Schedule/Arena.h"
#include "distopt/Support/Limits.h"
#include "passes/Analysis/ModulePass.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_PLANBUFFERS
#include "distopt/Passes/Passes.h.inc"

namespace {

class BufferPlanner {
public:
  /// Plans the function's callees first, since their arenas lie within its own.
  LogicalResult plan(func::FuncOp function) {
    if (plans.contains(function))
      return success();
    if (!active.insert(function).second)
      return function.emitError(
          "a function that calls itself has no fixed arena");
    if (function
            .walk([&](exec::CallOp call) {
              return WalkResult(plan(calleeOf(call)));
            })
            .wasInterrupted())
      return failure();

    // An op's span is from its start to the end of its regions.
    int64_t clock = 0;
    bool hasUnjoinedWork = false;
    function.walk([&](Operation *op, const WalkStage &stage) {
      if (stage.isBeforeAllRegions())
        spans[op].first = ++clock;
      spans[op].last = clock;
      hasUnjoinedWork |= callHasUnjoinedWork(op);
    });
    asyncRanges = findAsyncLiveRanges(function);
    for (const auto &[op, range] : asyncRanges)
      hasUnjoinedWork |= !range.fork || !range.join;

    SmallVector<Operation *> owners;
    std::vector<Lifetime> lifetimes;
    function.walk([&](Operation *op) {
      if (auto alloc = dyn_cast<exec::AllocOp>(op))
        lifetimes.push_back(lifetimeOf(alloc, spans[function]));
      else if (auto call = dyn_cast<exec::CallOp>(op))
        lifetimes.push_back(lifetimeOf(call, spans[function]));
      else
        return;
      owners.push_back(op);
    });

    uint64_t total = 0;
    for (const Lifetime &lifetime : lifetimes)
      total = llvm::SaturatingAdd<uint64_t>(total, lifetime.bytes);
    if (total >= limits::kProgramBytes)
      return function.emitError(
          "the buffers together are past the limit of 2^62 bytes");

    Builder builder(function);
    int64_t bytes = packArena(lifetimes, kBufferAlignment);
    bool isNamed = hasNamedSizes(function);
    for (auto [op, lifetime] : llvm::zip(owners, lifetimes)) {
      if (isNamed)
        op->setAttr("lifetime",
                    builder.getDenseI64ArrayAttr(
                        {lifetime.first, lifetime.last,
                         lifetime.alignment.value_or(kBufferAlignment)}));
      else
        op->setAttr("offset", builder.getI64IntegerAttr(lifetime.offset));
    }
    function->setAttr(exec::kArena, builder.getI64IntegerAttr(bytes));
    plans[function] = {bytes, hasUnjoinedWork};
    return success();
  }

private:
  struct FunctionPlan {
    int64_t bytes = 0;
    /// Whether some of the function's ops on other streams may run before the
    /// call starts or after it returns.
    bool hasUnjoinedWork = false;
  };

  func::FuncOp calleeOf(exec::CallOp call) {
    return symbols.lookupNearestSymbolFrom<func::FuncOp>(call,
                                                         call.getCalleeAttr());
  }

  bool callHasUnjoinedWork(Operation *op) {
    auto call = dyn_cast<exec::CallOp>(op);
    return call && plans.at(calleeOf(call)).hasUnjoinedWork;
  }

  /// Returns the span from an op's fork to its join. It covers all iterations
  /// of any loop that holds the op but not the join.
  Lifetime spanInFlight(Operation *op, AsyncLiveRange range,
                        Lifetime functionSpan) {
    if (!range.fork || !range.join)
      return functionSpan;
    while (!op->getParentOp()->isAncestor(range.join))
      op = op->getParentOp();
    return {0, std::min(spans[range.fork].first, spans[op].first),
            spans[range.join].last};
  }

  /// Returns the span in which `user` may access a buffer that is allocated in
  /// `home`. A loop may come back to the buffer, a group's transfers run at the
  /// group's end, and another stream may be as early or as late as its events
  /// allow.
  Lifetime spanOfUse(Operation *user, Block *home, Lifetime functionSpan) {
    if (callHasUnjoinedWork(user))
      return functionSpan;
    auto group = user->getParentOfType<exec::GroupOp>();
    Lifetime span = group && !home->findAncestorOpInBlock(*group)
                        ? spans[group]
                        : spans[home->findAncestorOpInBlock(*user)];
    Operation *work = group ? group : user;
    if (auto range = asyncRanges.find(work); range != asyncRanges.end()) {
      Lifetime inFlight = spanInFlight(work, range->second, functionSpan);
      span.first = std::min(span.first, inFlight.first);
      span.last = std::max(span.last, inFlight.last);
    }
    return span;
  }

  Lifetime lifetimeOf(exec::AllocOp alloc, Lifetime functionSpan) {
    Lifetime lifetime{exec::bytesOf(alloc.getType()).typical(),
                      functionSpan.last, 0};
    // Full alignment would waste much of a small buffer, and only a callee
    // relies on it.
    constexpr int64_t kSmallBytes = 4096, kCacheLineBytes = 64;
    if (lifetime.bytes < kSmallBytes &&
        llvm::all_of(alloc->getUsers(), llvm::IsaPred<exec::ViewOp>))
      lifetime.alignment = kCacheLineBytes;
    SmallVector<Operation *> users(alloc->getUsers());
    while (!users.empty()) {
      Operation *user = users.pop_back_val();
      if (isa<exec::ViewOp, exec::SlotOp>(user)) {
        llvm::append_range(users, user->getUsers());
        continue;
      }
      Lifetime span = spanOfUse(user, alloc->getBlock(), functionSpan);
      lifetime.first = std::min(lifetime.first, span.first);
      lifetime.last = std::max(lifetime.last, span.last);
    }
    return lifetime;
  }

  Lifetime lifetimeOf(exec::CallOp call, Lifetime functionSpan) {
    Lifetime lifetime = spanOfUse(call, call->getBlock(), functionSpan);
    lifetime.bytes = plans.at(calleeOf(call)).bytes;
    return lifetime;
  }

  SymbolTableCollection symbols;
  DenseSet<Operation *> active;
  DenseMap<Operation *, FunctionPlan> plans;
  DenseMap<Operation *, Lifetime> spans;
  /// The ranges of the function that is being planned.
  DenseMap<Operation *, AsyncLiveRange> asyncRanges;
};

struct PlanBuffersPass : ModulePass<impl::PlanBuffersBase<PlanBuffersPass>> {
  LogicalResult run(ModuleOp module) override {
    BufferPlanner planner;
    int64_t largest = 0;
    WalkResult walk = module.walk([&](func::FuncOp function) {
      if (function->hasAttr(exec::kKernel))
        return WalkResult::advance();
      if (failed(planner.plan(function)))
        return WalkResult::interrupt();
      if (auto bytes = function->getAttrOfType<IntegerAttr>(exec::kArena))
        largest = std::max(largest, bytes.getInt());
      return WalkResult::advance();
    });
    setStatistic("arena bytes", largest);
    return failure(walk.wasInterrupted());
  }
};

} // namespace
} // namespace distopt
