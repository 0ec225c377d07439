// Stream assignment overlaps communication with computation. Each collective,
// exchange and transfer is *forked* onto another stream, and stream 0 *joins*
// it, by waiting for its event, as late as it can. The ops keep their order.
//
// The join comes before the first op whose memory effects conflict with those
// of the forked op. Here the first copy only reads the source of the
// all-reduce, and so overlaps with it, while the second copy overwrites that
// source:
//
//   exec.record event 0                     // fork
//   exec.wait on 1 event 0
//   exec.all_reduce on 1 %0 into %1 ...
//   exec.record on 1 event 2
//   exec.copy %0 into %2
//   exec.wait event 2                       // join
//   exec.copy %2 into %0
//
// Within a task, `CollectiveForker` does this in one walk over each block. In
// the function that runs a pipeline's schedule, a conflict depends on which
// slot of a ring each micro-batch uses, so `GroupForker` simulates the loops.

#include "MemoryEffects.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_ASSIGNSTREAMS
#include "distopt/Passes/Passes.h.inc"

namespace {

constexpr int64_t kComputeStream = 0;
/// A schedule's group of transfers may be in flight during a task, so it has an
/// event that no task uses.
constexpr int64_t kForkEvent = 0, kGroupEvent = 1, kFirstCollectiveEvent = 2;

/// Numbers the streams. Each group of ranks has one, since NCCL runs one
/// communicator's calls in turn anyway. All transfers share another stream, and
/// so do all exchanges.
class Streams {
public:
  int64_t of(Operation *op) {
    Attribute key = op->getAttr("axes");
    if (!key)
      key = BoolAttr::get(op->getContext(), isa<exec::ExchangeOp>(op));
    return numbers.try_emplace(key, numbers.size() + 1).first->second;
  }

private:
  DenseMap<Attribute, int64_t> numbers;
};

/// Moves `op` to `stream`, where it starts once stream 0 has reached it, and
/// records `event` at its end.
void fork(Operation *op, int64_t stream, int64_t event) {
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  exec::RecordOp::create(builder, kForkEvent, kComputeStream);
  exec::WaitOp::create(builder, kForkEvent, stream);
  op->setAttr("stream", builder.getI64IntegerAttr(stream));
  builder.setInsertionPointAfter(op);
  exec::RecordOp::create(builder, event, stream);
}

/// Forks the collectives, exchanges and ungrouped transfers of a task. Each
/// block joins the ops that it has forked before it ends.
class CollectiveForker {
public:
  CollectiveForker(MemoryEffectAnalysis &analysis, Streams &streams)
      : analysis(analysis), streams(streams) {}

  void run(Block &block) {
    std::vector<PendingOp> pendingOps;
    OpBuilder builder(block.getParentOp());
    // A stream runs in order, so a wait for one op covers the ops before it.
    auto joinAll = [&](function_ref<bool(const PendingOp &)> isDue) {
      DenseSet<int64_t> joined;
      for (size_t i = pendingOps.size(); i-- > 0;) {
        PendingOp &pending = pendingOps[i];
        if (!joined.contains(pending.stream) && !isDue(pending))
          continue;
        if (joined.insert(pending.stream).second)
          exec::WaitOp::create(builder, pending.location, pending.event,
                               kComputeStream);
        busyEvents.erase(pending.event);
        pendingOps.erase(pendingOps.begin() + static_cast<ptrdiff_t>(i));
      }
    };

    for (Operation &op : llvm::make_early_inc_range(block)) {
      builder.setInsertionPoint(&op);
      bool isCommunication = communicates(&op);
      MemoryEffectList effects;
      if (isCommunication || !pendingOps.empty())
        effects = analysis.of(&op);
      int64_t stream = isCommunication ? streams.of(&op) : kComputeStream;
      uint64_t held = isCommunication ? heldBytesOf(&op) : 0;
      for (PendingOp &pending : pendingOps)
        pending.heldSince += pending.stream == stream ? held : 0;
      joinAll([&](const PendingOp &pending) {
        return haveConflict(pending.effects, effects) || pending.isLikelyDone();
      });
      for (Region &region : op.getRegions())
        for (Block &inner : region)
          run(inner);
      if (!isCommunication)
        continue;
      pendingOps.push_back({effects, op.getLoc(), stream, takeEvent(), held});
      fork(&op, stream, pendingOps.back().event);
    }
    builder.setInsertionPointToEnd(&block);
    if (isa<func::FuncOp>(block.getParentOp()))
      builder.setInsertionPoint(block.getTerminator());
    joinAll([](const PendingOp &) { return true; });
  }

private:
  /// A forked op that stream 0 has not joined yet.
  struct PendingOp {
    MemoryEffectList effects;
    Location location;
    int64_t stream = 0, event = 0;
    /// The bytes of temporaries that this op keeps from being reused, and the
    /// bytes that the later ops on its stream keep.
    uint64_t held = 0, heldSince = 0;

    /// Whether to join early, to free the temporary. Computing a tensor and
    /// communicating it both take a time in proportion to its size. So one
    /// bucket is in flight while the next fills, and a large bucket may outlast
    /// several small ones.
    bool isLikelyDone() const { return held > 0 && 2 * heldSince >= held; }
  };

  static bool communicates(Operation *op) {
    return op->hasTrait<IsCollective>()
               ? isa<exec::ExecDialect>(op->getDialect())
               : isa<exec::SendOp, exec::RecvOp>(op);
  }

  static int64_t heldBytesOf(Operation *call) {
    int64_t bytes = 0;
    for (Value source : call->getOperands().take_front(
             isa<exec::CoalescedOp>(call) ? call->getNumOperands() / 2 : 1))
      bytes += heldBytesOf(call, source);
    return bytes;
  }

  static int64_t heldBytesOf(Operation *call, Value view) {
    auto source = view.getDefiningOp<exec::ViewOp>();
    // A ring goes on working on what it sends, so an early join would free
    // nothing.
    bool isTemporary = source && !isa<exec::RecvOp, exec::PermuteOp>(call) &&
                       source.getBuffer().getDefiningOp<exec::AllocOp>();
    return isTemporary ? exec::bytesOf(source.getType()).typical() : 0;
  }

  int64_t takeEvent() {
    int64_t event = kFirstCollectiveEvent;
    while (!busyEvents.insert(event).second)
      ++event;
    return event;
  }

  MemoryEffectAnalysis &analysis;
  Streams &streams;
  DenseSet<int64_t> busyEvents;
};

/// Forks a schedule's groups of transfers. One group is in flight at a time,
/// until the next begins or a task needs one of its slots. Which task that is
/// depends on the micro-batches, so the loops are simulated.
class GroupForker {
public:
  GroupForker(MemoryEffectAnalysis &analysis, Streams &streams)
      : analysis(analysis), streams(streams) {}

  void run(func::FuncOp function) {
    function.walk([&](exec::GroupOp group) {
      for (const MemoryEffect &effect : analysis.of(group))
        transferred.insert(effect.memory);
    });
    simulate(function.front());

    OpBuilder builder(function);
    for (Operation *op : waiters) {
      builder.setInsertionPoint(op);
      exec::WaitOp::create(builder, op->getLoc(), kGroupEvent, kComputeStream);
    }
    // A loop's first iteration may wait before any group has run. CUDA's graph
    // capture refuses a wait for an event that it has not recorded itself.
    builder.setInsertionPointToStart(&function.front());
    if (llvm::any_of(waiters,
                     [&](Operation *op) { return early.contains(op); }))
      exec::RecordOp::create(builder, function.getLoc(), kGroupEvent,
                             kComputeStream);
    for (Operation *group : groups)
      fork(group, streams.of(group), kGroupEvent);
  }

private:
  void simulate(Block &block) {
    for (Operation &op : block) {
      auto loop = dyn_cast<exec::ForOp>(op);
      if (!loop || loop.getOps<exec::GroupOp>().empty()) {
        visit(&op);
        continue;
      }
      Value index = loop.getBody()->getArgument(0);
      for (int64_t iteration = 0; iteration < loop.getCount(); ++iteration) {
        indices[index] = iteration * loop.getStride();
        simulate(*loop.getBody());
      }
    }
  }

  void visit(Operation *op) {
    bool isGroup = isa<exec::GroupOp>(op);
    if (groups.empty())
      early.insert(op);
    if (inFlight && (isGroup || isa<func::ReturnOp>(op) ||
                     haveConflict(*inFlight, effectsNow(op))))
      waiters.insert(op);
    if (waiters.contains(op))
      inFlight.reset();
    if (isGroup) {
      groups.insert(op);
      inFlight = effectsNow(op);
    }
  }

  std::optional<int64_t> evaluate(Value scalar) const {
    if (auto constant = scalar.getDefiningOp<arith::ConstantOp>())
      return cast<IntegerAttr>(constant.getValue()).getInt();
    if (auto sum = scalar.getDefiningOp<arith::AddIOp>()) {
      std::optional<int64_t> lhs = evaluate(sum.getLhs()),
                             rhs = evaluate(sum.getRhs());
      return lhs && rhs ? llvm::checkedAdd(*lhs, *rhs) : std::nullopt;
    }
    auto known = indices.find(scalar);
    return known == indices.end() ? std::nullopt : std::optional(known->second);
  }

  /// Returns the op's effects, in the current iteration, on the memory that the
  /// groups transfer.
  MemoryEffectList effectsNow(Operation *op) {
    auto [entry, isNew] = relevant.try_emplace(op);
    if (isNew)
      entry->second = llvm::filter_to_vector(
          analysis.of(op), [&](const MemoryEffect &effect) {
            return transferred.contains(effect.memory);
          });
    MemoryEffectList effects = entry->second;
    for (MemoryEffect &effect : effects) {
      std::optional<int64_t> index =
          effect.slot ? evaluate(effect.slot.getIndex()) : std::nullopt;
      if (!index || effect.slot.getTable())
        continue;
      Size bytes = exec::bytesOf(effect.slot.getType());
      int64_t slots = exec::bytesOf(effect.slot.getRing().getType()) / bytes;
      effect.begin = *index % slots * bytes;
      effect.end = effect.begin + bytes;
    }
    return effects;
  }

  MemoryEffectAnalysis &analysis;
  Streams &streams;
  DenseSet<MemoryEffect::Memory> transferred;
  DenseMap<Operation *, MemoryEffectList> relevant;
  DenseMap<Value, int64_t> indices;
  std::optional<MemoryEffectList> inFlight;
  /// The ops before which stream 0 waits for the latest group.
  SetVector<Operation *> waiters;
  SetVector<Operation *> groups;
  /// The ops that run before any group has.
  DenseSet<Operation *> early;
};

void assignStreams(ModuleOp program) {
  SymbolTable symbols(program);
  auto functions = llvm::filter_to_vector(
      program.getOps<func::FuncOp>(), [](func::FuncOp function) {
        return !function->hasAttr(exec::kKernel) && !function.isExternal();
      });
  // What a group calls runs on the group's stream.
  DenseSet<Operation *> schedules, grouped;
  bool hasEvents = false;
  for (func::FuncOp function : functions) {
    function.walk([&](Operation *op) {
      hasEvents |= isa<exec::RecordOp>(op);
      if (isa<exec::GroupOp>(op))
        schedules.insert(function);
      if (auto call = dyn_cast<exec::CallOp>(op);
          call && op->getParentOfType<exec::GroupOp>())
        grouped.insert(symbols.lookup(call.getCalleeAttr().getAttr()));
    });
  }
  if (hasEvents)
    return;

  MemoryEffectAnalysis analysis(symbols);
  Streams streams;
  for (func::FuncOp function : functions) {
    if (schedules.contains(function))
      GroupForker(analysis, streams).run(function);
    else if (!grouped.contains(function))
      CollectiveForker(analysis, streams).run(function.front());
  }
}

struct AssignStreamsPass
    : ModulePass<impl::AssignStreamsBase<AssignStreamsPass>> {
  LogicalResult run(ModuleOp module) override {
    module.walk([](ModuleOp program) {
      if (!dist::getModuleAttr(program, dist::kNoOverlap))
        assignStreams(program);
    });
    return success();
  }
};

} // namespace
} // namespace distopt
