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
/// A schedule's group may be in flight during a task, so its event is apart
/// from those that tasks use.
constexpr int64_t kForkEvent = 0, kGroupEvent = 1, kFirstCallEvent = 2;

/// One stream for each group of ranks, as NCCL runs one communicator's calls in
/// turn anyway; one for transfers; and one for exchanges.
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

/// Puts `op` on a stream that starts it when stream 0 has come to it, and
/// records `event` at its end.
void fork(Operation *op, int64_t stream, int64_t event) {
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  exec::RecordOp::create(builder, kForkEvent, kComputeStream);
  exec::WaitOp::create(builder, kForkEvent, stream);
  op->setAttr("stream", builder.getI64IntegerAttr(stream));
  builder.setInsertionPointAfter(op);
  exec::RecordOp::create(builder, event, stream);
}

/// Forks the collectives, exchanges and lone transfers of a task. Each block
/// ends with its own calls joined.
class CallForker {
public:
  CallForker(TouchFinder &finder, Streams &streams)
      : finder(finder), streams(streams) {}

  void run(Block &block) {
    std::vector<AsyncLiveRange> asyncRanges;
    OpBuilder builder(block.getParentOp());
    // A stream is in order, so a wait for one call covers those before it.
    auto joinAll = [&](function_ref<bool(const AsyncLiveRange &)> isDue) {
      DenseSet<int64_t> joined;
      for (size_t i = asyncRanges.size(); i-- > 0;) {
        AsyncLiveRange &flight = asyncRanges[i];
        if (!joined.contains(flight.stream) && !isDue(flight))
          continue;
        if (joined.insert(flight.stream).second)
          exec::WaitOp::create(builder, flight.place, flight.event,
                               kComputeStream);
        busyEvents.erase(flight.event);
        asyncRanges.erase(asyncRanges.begin() + static_cast<ptrdiff_t>(i));
      }
    };

    for (Operation &op : llvm::make_early_inc_range(block)) {
      builder.setInsertionPoint(&op);
      bool isCall = communicates(&op);
      Touches touches;
      if (isCall || !asyncRanges.empty())
        touches = finder.of(&op);
      int64_t stream = isCall ? streams.of(&op) : kComputeStream;
      uint64_t held = isCall ? heldBytesOf(&op) : 0;
      for (AsyncLiveRange &flight : asyncRanges)
        flight.heldSince += flight.stream == stream ? held : 0;
      joinAll([&](const AsyncLiveRange &flight) {
        return clash(flight.touches, touches) || flight.hasHadItsTime();
      });
      for (Region &region : op.getRegions())
        for (Block &inner : region)
          run(inner);
      if (!isCall)
        continue;
      asyncRanges.push_back({touches, op.getLoc(), stream, takeEvent(), held});
      fork(&op, stream, asyncRanges.back().event);
    }
    builder.setInsertionPointToEnd(&block);
    if (isa<func::FuncOp>(block.getParentOp()))
      builder.setInsertionPoint(block.getTerminator());
    joinAll([](const AsyncLiveRange &) { return true; });
  }

private:
  /// A call that stream 0 has not waited for.
  struct AsyncLiveRange {
    Touches touches;
    Location place;
    int64_t stream = 0, event = 0;
    /// The temporaries that it keeps from being reused, and those of the later
    /// calls on its stream.
    uint64_t held = 0, heldSince = 0;

    /// The work that makes a tensor takes a time in proportion to it, as does
    /// its call. So one bucket is in flight while the next fills, and a large
    /// one may outlast several small ones.
    bool hasHadItsTime() const { return held > 0 && 2 * heldSince >= held; }
  };

  static bool communicates(Operation *op) {
    return op->hasTrait<IsCollective>()
               ? isa<exec::ExecDialect>(op->getDialect())
               : isa<exec::SendOp, exec::RecvOp>(op);
  }

  static int64_t heldBytesOf(Operation *call) {
    auto source = call->getOperand(0).getDefiningOp<exec::ViewOp>();
    bool isTemporary = source && !isa<exec::RecvOp>(call) &&
                       source.getBuffer().getDefiningOp<exec::AllocOp>();
    return isTemporary ? exec::bytesOf(source.getType()) : 0;
  }

  int64_t takeEvent() {
    int64_t event = kFirstCallEvent;
    while (!busyEvents.insert(event).second)
      ++event;
    return event;
  }

  TouchFinder &finder;
  Streams &streams;
  DenseSet<int64_t> busyEvents;
};

/// Forks a schedule's groups of transfers. One group is in flight at a time,
/// until the next begins or a task needs one of its slots. Which task that is
/// depends on the micro-batches, so the loops are played.
class GroupForker {
public:
  GroupForker(TouchFinder &finder, Streams &streams)
      : finder(finder), streams(streams) {}

  void run(func::FuncOp function) {
    function.walk([&](exec::GroupOp group) {
      for (const Touch &touch : finder.of(group))
        transferred.insert(touch.memory);
    });
    play(function.front());

    OpBuilder builder(function);
    for (Operation *op : waiters) {
      builder.setInsertionPoint(op);
      exec::WaitOp::create(builder, op->getLoc(), kGroupEvent, kComputeStream);
    }
    // A loop's first round may wait before any group. A capture refuses an
    // event that it has not recorded itself.
    builder.setInsertionPointToStart(&function.front());
    if (llvm::any_of(waiters,
                     [&](Operation *op) { return early.contains(op); }))
      exec::RecordOp::create(builder, function.getLoc(), kGroupEvent,
                             kComputeStream);
    for (Operation *group : groups)
      fork(group, streams.of(group), kGroupEvent);
  }

private:
  void play(Block &block) {
    for (Operation &op : block) {
      auto loop = dyn_cast<exec::ForOp>(op);
      if (!loop || loop.getOps<exec::GroupOp>().empty()) {
        visit(&op);
        continue;
      }
      Value index = loop.getBody()->getArgument(0);
      for (uint64_t round = 0; round < loop.getCount(); ++round) {
        indices[index] = round * loop.getStride();
        play(*loop.getBody());
      }
    }
  }

  void visit(Operation *op) {
    bool isGroup = isa<exec::GroupOp>(op);
    if (groups.empty())
      early.insert(op);
    if (inFlight && (isGroup || isa<func::ReturnOp>(op) ||
                     clash(*inFlight, touchesNow(op))))
      waiters.insert(op);
    if (waiters.contains(op))
      inFlight.reset();
    if (isGroup) {
      groups.insert(op);
      inFlight = touchesNow(op);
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

  /// What the op touches, in this round, of the memory that groups do.
  Touches touchesNow(Operation *op) {
    auto [entry, isNew] = relevant.try_emplace(op);
    if (isNew)
      entry->second =
          llvm::filter_to_vector(finder.of(op), [&](const Touch &touch) {
            return transferred.contains(touch.memory);
          });
    Touches touches = entry->second;
    for (Touch &touch : touches) {
      std::optional<int64_t> index =
          touch.slot ? evaluate(touch.slot.getIndex()) : std::nullopt;
      if (!index)
        continue;
      int64_t bytes = exec::bytesOf(touch.slot.getType());
      int64_t slots = exec::bytesOf(touch.slot.getRing().getType()) / bytes;
      touch.begin = *index % slots * bytes;
      touch.end = touch.begin + bytes;
    }
    return touches;
  }

  TouchFinder &finder;
  Streams &streams;
  DenseSet<Touch::Memory> transferred;
  DenseMap<Operation *, Touches> relevant;
  DenseMap<Value, int64_t> indices;
  std::optional<Touches> inFlight;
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

  TouchFinder finder(symbols);
  Streams streams;
  for (func::FuncOp function : functions) {
    if (schedules.contains(function))
      GroupForker(finder, streams).run(function);
    else if (!grouped.contains(function))
      CallForker(finder, streams).run(function.front());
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
