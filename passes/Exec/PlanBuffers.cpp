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
    bool leavesWork = false;
    function.walk([&](Operation *op, const WalkStage &stage) {
      if (stage.isBeforeAllRegions())
        spans[op].first = ++clock;
      spans[op].last = clock;
      leavesWork |= callLeavesWork(op);
    });
    asyncRanges = findAsyncLiveRanges(function);
    for (const auto &[op, flight] : asyncRanges)
      leavesWork |= !flight.fork || !flight.join;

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
    for (auto [op, lifetime] : llvm::zip(owners, lifetimes))
      op->setAttr("offset", builder.getI64IntegerAttr(lifetime.offset));
    function->setAttr(exec::kArena, builder.getI64IntegerAttr(bytes));
    plans[function] = {bytes, leavesWork};
    return success();
  }

private:
  struct FunctionPlan {
    int64_t bytes = 0;
    /// Whether another stream may do its work before or after the call.
    bool leavesWork = false;
  };

  func::FuncOp calleeOf(exec::CallOp call) {
    return symbols.lookupNearestSymbolFrom<func::FuncOp>(call,
                                                         call.getCalleeAttr());
  }

  bool callLeavesWork(Operation *op) {
    auto call = dyn_cast<exec::CallOp>(op);
    return call && plans.at(calleeOf(call)).leavesWork;
  }

  /// From an op's fork to its join, with all rounds of a loop that the join is
  /// outside of.
  Lifetime spanOfFlight(Operation *op, AsyncLiveRange flight, Lifetime whole) {
    if (!flight.fork || !flight.join)
      return whole;
    while (!op->getParentOp()->isAncestor(flight.join))
      op = op->getParentOp();
    return {0, std::min(spans[flight.fork].first, spans[op].first),
            spans[flight.join].last};
  }

  /// When `user` touches a buffer that is made in `home`. A loop may come back
  /// to it, a group's transfers run at its end, and another stream may be as
  /// early or as late as its events allow.
  Lifetime spanOfUse(Operation *user, Block *home, Lifetime whole) {
    if (callLeavesWork(user))
      return whole;
    auto group = user->getParentOfType<exec::GroupOp>();
    Lifetime span = group && !home->findAncestorOpInBlock(*group)
                        ? spans[group]
                        : spans[home->findAncestorOpInBlock(*user)];
    Operation *work = group ? group : user;
    if (auto flight = asyncRanges.find(work); flight != asyncRanges.end()) {
      Lifetime inFlight = spanOfFlight(work, flight->second, whole);
      span.first = std::min(span.first, inFlight.first);
      span.last = std::max(span.last, inFlight.last);
    }
    return span;
  }

  Lifetime lifetimeOf(exec::AllocOp alloc, Lifetime whole) {
    Lifetime lifetime{exec::bytesOf(alloc.getType()), whole.last, 0};
    // Padding would be much of a small buffer. Only a callee counts on it.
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
      Lifetime span = spanOfUse(user, alloc->getBlock(), whole);
      lifetime.first = std::min(lifetime.first, span.first);
      lifetime.last = std::max(lifetime.last, span.last);
    }
    return lifetime;
  }

  Lifetime lifetimeOf(exec::CallOp call, Lifetime whole) {
    Lifetime lifetime = spanOfUse(call, call->getBlock(), whole);
    lifetime.bytes = plans.at(calleeOf(call)).bytes;
    return lifetime;
  }

  SymbolTableCollection symbols;
  DenseSet<Operation *> active;
  DenseMap<Operation *, FunctionPlan> plans;
  DenseMap<Operation *, Lifetime> spans;
  /// Those of the function that is being planned.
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
