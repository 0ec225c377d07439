// Lays out the values that pass between a stage's tasks, such as the
// activations that a forward task saves for its backward task. A task's results
// are grouped into frames by the set of tasks that use them. Each frame then
// gets a ring of slots, of which micro-batch i uses slot i % slots. The ring
// has the fewest slots with which the schedule overwrites no live frame.
//
// For example, the first of two stages runs 1F1B in the order
//
//   F0 F1 B0 F2 B1 F3 B2 ...
//
// Two micro-batches are in flight at a time, so a frame of 256 bytes that F
// saves for B has a ring of 512 bytes, and F2 reuses the slot of F0. Under
// GPipe, with all of 16 forward passes first, the ring has 16 slots.
//
// A stage with several chunks seldom has all their rings full at once. Frames
// of about one size then share a pool, in which a table gives each run its
// slot.

#include "Frames.h"

#include "BucketMemory.h"
#include "distopt/Program/Instructions.h"

#include <set>

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

using TaskSet = std::set<Operation *>;

static Frames::LiveRanges liveRangesOf(Operation *producer,
                                       const TaskSet &users,
                                       ArrayRef<Frames::RunGroup> timeline) {
  // A send goes on during the next task.
  size_t lingers = getModuleAttr(producer, kNoOverlap) ? 0 : 1;
  // Each micro-batch's live range. They are kept in the order of their starts,
  // which a user's schedule chooses freely.
  Frames::LiveRanges liveRanges;
  for (auto [position, group] : llvm::enumerate(timeline)) {
    for (auto [task, microBatch] : group) {
      if (task == producer)
        liveRanges[microBatch] = {position, position};
      else if (users.contains(task) && liveRanges.contains(microBatch))
        liveRanges[microBatch].second =
            position + (task.getTransfer() ? lingers : 0);
    }
  }
  return liveRanges;
}

/// The fewest slots with which no micro-batch overwrites one that is in use.
static int64_t countSlots(const Frames::LiveRanges &liveRanges) {
  auto fitsIn = [&](int64_t slots) {
    DenseMap<int64_t, size_t> ends;
    return llvm::all_of(liveRanges, [&](auto each) {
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

/// Gives each run of some frames the lowest slot that is free when it starts.
/// Returns a table of slots for each frame, and how many slots there are.
static std::pair<std::vector<Shape>, int64_t>
assignSlots(ArrayRef<const Frames::LiveRanges *> frames) {
  std::vector<std::tuple<size_t, size_t, size_t, int64_t>> runs;
  std::vector<Shape> tables;
  for (const Frames::LiveRanges *frame : frames) {
    for (auto [microBatch, range] : *frame)
      runs.emplace_back(range.first, range.second, tables.size(), microBatch);
    tables.emplace_back(frame->size());
  }
  llvm::sort(runs);
  std::vector<size_t> ends;
  for (auto [start, end, frame, microBatch] : runs) {
    size_t slot =
        llvm::find_if(ends,
                      [first = start](size_t last) { return last < first; }) -
        ends.begin();
    ends.resize(std::max(ends.size(), slot + 1));
    ends[slot] = end;
    tables[frame].at(microBatch) = static_cast<int64_t>(slot);
  }
  return {tables, std::ssize(ends)};
}

void Frames::pool(const std::map<size_t, LiveRanges> &candidates) {
  SmallVector<size_t> left(llvm::make_first_range(candidates));
  std::ranges::stable_sort(left, std::greater<>(), [&](size_t frame) {
    return frames[frame].bytes.typical();
  });
  while (!left.empty()) {
    // The largest frame takes in each other frame that saves memory in its
    // pool.
    SmallVector<size_t> members{left.front()}, others;
    SmallVector<const LiveRanges *> ranges{&candidates.at(left.front())};
    Frame &largest = frames[left.front()];
    std::vector<Shape> tables;
    for (size_t frame : llvm::drop_begin(left)) {
      ranges.push_back(&candidates.at(frame));
      auto [assigned, slots] = assignSlots(ranges);
      int64_t most = largest.bytes.typical(),
              own = frames[frame].bytes.typical();
      if ((slots - largest.slots) * most > frames[frame].slots * own ||
          2 * own < most) {
        ranges.pop_back();
        others.push_back(frame);
        continue;
      }
      members.push_back(frame);
      largest.slots = slots;
      largest.bytes =
          kBufferAlignment * maxOf(largest.bytes / kBufferAlignment,
                                   frames[frame].bytes / kBufferAlignment);
      tables = std::move(assigned);
    }
    for (auto [frame, table] : llvm::zip(members, tables))
      frames[frame] = {largest.bytes, largest.slots, members.front(), table};
    left = others;
  }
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

/// Finds the buckets whose tensors can lie side by side in one frame. The first
/// tensor of such a bucket maps to all of its tensors, and the others map to an
/// empty list. An accumulator is represented by its initial value.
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
      auto producer = run.front().getDefiningOp<TaskOp>();
      if (producer && !producer.getVariants() &&
          llvm::all_of(run, [&](Value value) {
            return value.getDefiningOp() == producer &&
                   !tensors.contains(value) &&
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
               ArrayRef<RunGroup> timeline) {
  for (auto [value, tensor] : tensors)
    storage[value] = {tensor};
  std::map<size_t, LiveRanges> poolable;
  DenseMap<Value, SmallVector<Value>> neighbours =
      findNeighbours(main, symbols, tensors);
  for (auto task : main.getOps<TaskOp>()) {
    auto largestBytesOf = [&](Value value) {
      Size largest;
      for (FlatSymbolRefAttr name : task.getFunctions())
        largest =
            maxOf(largest,
                  exec::bytesOf(symbols.lookup<func::FuncOp>(name.getAttr())
                                    .getResultTypes()[cast<OpResult>(value)
                                                          .getResultNumber()]));
      // Frames are laid out alike for all micro-batches.
      if (std::optional<Axis> time =
              getMesh(main).getValue().find(AxisKind::Time))
        largest = largestOver(largest, time->index, time->size);
      return largest == 0 ? Size(1) : largest;
    };
    std::map<TaskSet, size_t> frameFor;
    for (OpResult result : task.getResults()) {
      if (Value operand = updatedBy(result, symbols))
        storage.try_emplace(result, storageOf(operand));
      if (storage.contains(result))
        continue;
      TaskSet users = usersOf(result);
      auto [entry, isNew] = frameFor.try_emplace(users, frames.size());
      if (isNew) {
        LiveRanges ranges = liveRangesOf(task, users, timeline);
        frames.push_back({0, countSlots(ranges), frames.size()});
        // A transfer that is still in flight would have to be waited for.
        if (frames.back().slots > 1 && !task.getTransfer() &&
            llvm::none_of(users, [](Operation *user) {
              auto other = dyn_cast<TaskOp>(user);
              return !other || other.getTransfer() ||
                     !getPlace(user).isRepeated();
            }))
          poolable[entry->second] = std::move(ranges);
      }
      Size &bytes = frames[entry->second].bytes;
      for (Value value :
           neighbours.lookup_or(result, SmallVector<Value>{result})) {
        storage[value] = {{}, entry->second, bytes};
        bytes += largestBytesOf(value);
      }
      bytes = roundUp(bytes, kBufferAlignment);
    }
  }
  if (getModuleAttr(main, kChunks))
    pool(poolable);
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
