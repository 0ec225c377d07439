#include "AsyncLiveRanges.h"

using namespace mlir;

namespace distopt {

/// The outermost block that cannot run without the op running too.
static Block *scopeOf(Operation *op) {
  auto loop = dyn_cast<exec::ForOp>(op->getParentOp());
  return loop && isKnownLess(0, loop.getCount()) ? scopeOf(loop)
                                                 : op->getBlock();
}

DenseMap<Operation *, AsyncLiveRange>
findAsyncLiveRanges(func::FuncOp function) {
  struct Stream {
    /// The latest record of stream 0 that this stream has waited for.
    Operation *fork = nullptr;
    SmallVector<Operation *> work;
    /// How much of that work stream 0 has waited for.
    size_t joined = 0;
  };
  DenseMap<Operation *, AsyncLiveRange> asyncRanges;
  std::map<uint64_t, Stream> streams;
  /// Each event's latest record, and how much work its stream had then.
  std::map<uint64_t, std::pair<exec::RecordOp, size_t>> records;

  auto noteWait = [&](exec::WaitOp wait) {
    auto [record, reached] = records[wait.getEvent()];
    if (!record || scopeOf(record) != scopeOf(wait))
      return;
    if (record.getStream() == 0 && record->getBlock() == wait->getBlock())
      streams[wait.getStream()].fork = record;
    Stream &awaited = streams[record.getStream()];
    for (; wait.getStream() == 0 && awaited.joined < reached; ++awaited.joined)
      if (Operation *op = awaited.work[awaited.joined];
          scopeOf(op) == scopeOf(wait))
        asyncRanges[op].join = wait;
  };
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (auto record = dyn_cast<exec::RecordOp>(op)) {
      records[record.getEvent()] = {record,
                                    streams[record.getStream()].work.size()};
    } else if (auto wait = dyn_cast<exec::WaitOp>(op)) {
      noteWait(wait);
    } else if (auto number = op->getAttrOfType<IntegerAttr>("stream");
               number && number.getInt() != 0) {
      Stream &stream = streams[number.getInt()];
      stream.work.push_back(op);
      bool isForked = stream.fork && stream.fork->getBlock() == op->getBlock();
      asyncRanges[op].fork = isForked ? stream.fork : nullptr;
    }
  });
  return asyncRanges;
}

} // namespace distopt
