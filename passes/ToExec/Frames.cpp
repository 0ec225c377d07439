#include "Frames.h"

#include "BucketMemory.h"
#include "distopt/Program/Instructions.h"

#include <set>

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

using TaskSet = std::set<Operation *>;

/// The fewest slots with which no micro-batch overwrites one that is in use.
static int64_t countSlots(Operation *producer, const TaskSet &users,
                          ArrayRef<Frames::Step> steps) {
  // A send goes on during the next task.
  size_t lingers = getModuleAttr(producer, kNoOverlap) ? 0 : 1;
  // In the order of their starts, which a user's schedule chooses freely.
  llvm::MapVector<int64_t, std::pair<size_t, size_t>> spans;
  for (auto [position, step] : llvm::enumerate(steps)) {
    for (auto [task, microBatch] : step) {
      if (task == producer)
        spans[microBatch] = {position, position};
      else if (users.contains(task) && spans.contains(microBatch))
        spans[microBatch].second =
            position + (task.getTransfer() ? lingers : 0);
    }
  }
  auto fitsIn = [&](int64_t slots) {
    DenseMap<int64_t, size_t> ends;
    return llvm::all_of(spans, [&](auto each) {
      auto [start, end] = each.second;
      auto [slot, isNew] = ends.try_emplace(each.first % slots, end);
      return std::exchange(slot->second, end) < start || isNew;
    });
  };
  int64_t slots = 1;
  while (!fitsIn(slots))
    ++slots;
  return slots;
}

static TaskSet usersOf(Value value) {
  return {value.user_begin(), value.user_end()};
}

/// The operand that a task's result updates, if any.
static Value updatedBy(OpResult result, const SymbolTable &symbols) {
  auto task = cast<TaskOp>(result.getOwner());
  std::optional<int64_t> operand =
      TensorAttrs(symbols.lookup<func::FuncOp>(task.getCallee()),
                  result.getResultNumber())
          .updates();
  return operand ? task.getOperand(*operand) : Value();
}

/// The tensors of each bucket that can lie side by side in one frame, by the
/// first of them; the others have an empty list. An accumulator goes by the
/// value that it starts as.
static DenseMap<Value, SmallVector<Value>>
findNeighbours(func::FuncOp main, const SymbolTable &symbols,
               const DenseMap<Value, exec::TensorOp> &tensors) {
  DenseMap<Value, SmallVector<Value>> runs;
  DenseSet<Value> taken;
  for (auto task : main.getOps<TaskOp>()) {
    for (SmallVector<Value> &run : findPassedBuckets(
             task, symbols.lookup<func::FuncOp>(task.getCallee()))) {
      for (Value &value : run)
        while (isa<OpResult>(value) &&
               updatedBy(cast<OpResult>(value), symbols))
          value = updatedBy(cast<OpResult>(value), symbols);
      auto maker = run.front().getDefiningOp<TaskOp>();
      if (maker && !maker.getVariants() && llvm::all_of(run, [&](Value value) {
            return value.getDefiningOp() == maker && !tensors.contains(value) &&
                   usersOf(value) == usersOf(run.front()) &&
                   taken.insert(value).second;
          }))
        for (Value value : run)
          runs[value] = value == run.front() ? run : SmallVector<Value>();
    }
  }
  return runs;
}

Frames::Frames(func::FuncOp main, const SymbolTable &symbols,
               const DenseMap<Value, exec::TensorOp> &tensors,
               ArrayRef<Step> steps) {
  for (auto [value, tensor] : tensors)
    storage[value] = {tensor};
  DenseMap<Value, SmallVector<Value>> neighbours =
      findNeighbours(main, symbols, tensors);
  for (auto task : main.getOps<TaskOp>()) {
    auto largestBytesOf = [&](Value value) {
      int64_t largest = 1;
      for (FlatSymbolRefAttr name : task.getFunctions())
        largest = std::max(
            largest,
            exec::bytesOf(symbols.lookup<func::FuncOp>(name.getAttr())
                              .getResultTypes()[cast<OpResult>(value)
                                                    .getResultNumber()]));
      return largest;
    };
    std::map<TaskSet, size_t> frameFor;
    for (OpResult result : task.getResults()) {
      if (Value operand = updatedBy(result, symbols))
        storage.try_emplace(result, storageOf(operand));
      if (storage.contains(result))
        continue;
      TaskSet users = usersOf(result);
      auto [entry, isNew] = frameFor.try_emplace(users, frames.size());
      if (isNew)
        frames.push_back({0, countSlots(task, users, steps)});
      int64_t &bytes = frames[entry->second].bytes;
      for (Value value :
           neighbours.lookup_or(result, SmallVector<Value>{result})) {
        storage[value] = {{}, entry->second, bytes};
        bytes += largestBytesOf(value);
      }
      bytes = roundUp(bytes, kBufferAlignment);
    }
  }
}

SmallVector<size_t> Frames::usedBy(TaskOp task) const {
  SetVector<size_t> used;
  for (ValueRange values :
       {ValueRange(task.getInputs()), ValueRange(task.getResults())})
    for (Value value : values)
      if (Storage where = storageOf(value); !where.tensor)
        used.insert(where.frame);
  return llvm::to_vector(used);
}

} // namespace distopt
