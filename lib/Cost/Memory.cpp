// Works out how much of a rank's planned memory is in use over a step, and for
// what, from the addresses that the instructions touch.
//
// Within a task, a backward scan finds the live temporaries: a byte is live
// from the instruction that writes it to the last instruction that reads it.
// The buffers that pass between tasks are *frames*. A frame's bytes count from
// when a task first touches them until the frame's last user is done with them.
// They count as gradients if that user is the task after the last micro-batch,
// and otherwise as activations.
//
// For example, in this forward task:
//
//   Kernel   Reads   Writes                 Temporaries   Activations
//   1                a, 4 MiB               4 MiB         0
//   2        a       b, 2 MiB               6 MiB         0
//   3        b       1 MiB of a frame       2 MiB         1 MiB
//
// The 1 MiB stays in use until the micro-batch's backward task has read it.

#include "Simulator.h"
#include "distopt/Program/TensorNames.h"
#include "distopt/Program/Walker.h"

#include <algorithm>
#include <numeric>

namespace distopt {
namespace {

enum Kind : uint8_t {
  Weights,
  Optimizer,
  Batch,
  Gradients,
  Activations,
  Temporaries
};

/// Returns which of `count` equal slices of `seconds` has `time`.
size_t sliceAt(double time, double seconds, size_t count) {
  return std::min<size_t>(seconds > 0 ? count * time / seconds : 0, count - 1);
}

class ByteSet {
public:
  void erase(Interval bytes) {
    auto run = runs.upper_bound(bytes.offset);
    while (run != runs.end() && run->second < bytes.end()) {
      auto [end, begin] = *run;
      run = runs.erase(run);
      count -= end - begin;
      add(begin, bytes.offset);
      add(bytes.end(), end);
    }
  }
  void insert(Interval bytes) {
    erase(bytes);
    add(bytes.offset, bytes.end());
  }
  int64_t size() const { return count; }

private:
  void add(int64_t begin, int64_t end) {
    if (begin < end) {
      runs[end] = begin;
      count += end - begin;
    }
  }

  /// Maps the end of each run of bytes to its beginning.
  std::map<int64_t, int64_t> runs;
  int64_t count = 0;
};

/// The memory that a task holds in each of equal slices of its time.
class TaskMemory {
public:
  static constexpr size_t kSlices = 128;
  using Curve = std::array<int64_t, kSlices>;

  TaskMemory(const InstructionCosts &costs, const Function &task, size_t frames)
      : filled(frames), needed(frames), costs(costs) {
    list(task.body, 1);
    std::vector<ByteSet> seen(frames);
    for (const Access &access : accesses)
      if (access.frame) {
        seen.at(*access.frame).insert(access.bytes);
        raise(filled[*access.frame], access, seen[*access.frame].size());
      }
    for (Curve &curve : filled)
      std::inclusive_scan(curve.begin(), curve.end(), curve.begin(),
                          std::ranges::max);
    scanBackward(frames);
  }

  /// For each of the task's frames, `filled` has the bytes that the task has
  /// touched so far, and `needed` the bytes that it has yet to touch.
  std::vector<Curve> filled, needed;
  Curve temporaries{};

private:
  struct Access {
    std::optional<size_t> frame;
    Interval bytes;
    bool isWritten = false;
    double start = 0, end = 0;
  };

  /// Lists the body's accesses in order, with each instruction's writes after
  /// its reads.
  void list(const Instructions &body, int64_t runs) {
    for (const Instruction &instruction : body) {
      if (auto [inner, each] = likelyBodyOf(costs.program, instruction); inner)
        list(*inner, runs * each);
      double start = seconds;
      seconds += runs * costs.computeOf(instruction);
      std::vector<Address> addresses = operandsOf(instruction);
      for (bool isWritten : {false, true})
        for (size_t i = 0; i < instruction.extents.size(); ++i) {
          const Extent &extent = instruction.extents[i];
          auto [base, index, offset] = addresses.at(i);
          if (extent.isWritten == isWritten && base != Address::Base::Tensor)
            accesses.push_back({base == Address::Base::Arena
                                    ? std::nullopt
                                    : std::optional<size_t>(index),
                                {offset + extent.offset, extent.bytes},
                                isWritten,
                                start,
                                seconds});
        }
    }
  }

  void scanBackward(size_t frames) {
    std::vector<ByteSet> seen(frames);
    ByteSet live;
    std::vector<Interval> written;
    for (auto access = accesses.rbegin(); access != accesses.rend(); ++access) {
      // The bytes that an instruction writes are free before that instruction.
      if (access != accesses.rbegin() && access->isWritten &&
          !std::prev(access)->isWritten)
        for (Interval bytes : std::exchange(written, {}))
          live.erase(bytes);
      ByteSet &bytes = access->frame ? seen[*access->frame] : live;
      if (!access->frame && access->isWritten)
        written.push_back(access->bytes);
      else if (!access->frame)
        std::erase(written, access->bytes);
      bytes.insert(access->bytes);
      if (access->frame)
        raise(needed[*access->frame], *access, bytes.size());
      raise(temporaries, *access, live.size());
    }
    for (Curve &curve : needed)
      std::inclusive_scan(curve.rbegin(), curve.rend(), curve.rbegin(),
                          std::ranges::max);
  }

  void raise(Curve &curve, const Access &access, int64_t bytes) const {
    size_t last = sliceAt(access.end, seconds, kSlices);
    for (size_t slice = sliceAt(access.start, seconds, kSlices); slice <= last;
         ++slice)
      curve[slice] = std::max(curve[slice], bytes);
  }

  const InstructionCosts &costs;
  std::vector<Access> accesses;
  double seconds = 0;
};

Kind kindOf(const TensorInfo &tensor) {
  if (tensor.isAccumulator())
    return Gradients;
  if (tensor.role == Role::State)
    return tensor.isRoundedWeight() ? Weights : Optimizer;
  return isKept(tensor.role) ? Weights : Batch;
}

class MemoryFollower {
public:
  MemoryFollower(const InstructionCosts &costs, double seconds,
                 Forecast::Stage &stage)
      : costs(costs), seconds(seconds), stage(stage) {}

  void run() {
    constexpr size_t kSlicesOfStep = 400;
    const Manifest &manifest = costs.manifest;
    for (const TensorInfo &tensor : manifest.tensors)
      if (!tensor.offloaded)
        held[kindOf(tensor)] +=
            manifest.bytesOf(tensor, manifest.mesh.rankAt(costs.first));
    stage.peakBytes = total(held) + costs.program.arenaBytes;
    stage.memory.assign(kSlicesOfStep, held);

    for (const Forecast::Span &span : stage.spans)
      for (int64_t offset : span.frames)
        lifetimeOf(span, offset).lastUser = &span;
    double idleSince = 0;
    for (const Forecast::Span &span : stage.spans) {
      note(idleSince, span.start, held);
      follow(span);
      idleSince = span.end;
    }
  }

private:
  /// What one frame holds for one micro-batch, or for all of them.
  struct FrameLifetime {
    const Forecast::Span *lastUser = nullptr;
    int64_t bytes = 0;

    Kind kind() const {
      return kindOfTask(lastUser->name) == TaskKind::After ? Gradients
                                                           : Activations;
    }
  };

  static int64_t total(const Forecast::Memory &memory) {
    return std::reduce(memory.begin(), memory.end());
  }

  FrameLifetime &lifetimeOf(const Forecast::Span &span, int64_t offset) {
    // Each micro-batch has a frame of its own if the first task that uses the
    // frame runs for each micro-batch.
    bool isRepeated =
        repeated.try_emplace(offset, span.microBatch.has_value()).first->second;
    return lifetimes[{offset, isRepeated ? span.microBatch : std::nullopt}];
  }

  void follow(const Forecast::Span &span) {
    const TaskMemory &task =
        tasks
            .try_emplace(span.function, costs,
                         costs.program.functions.at(span.function),
                         span.frames.size())
            .first->second;
    std::vector<FrameLifetime *> frames;
    for (int64_t offset : span.frames)
      frames.push_back(&lifetimeOf(span, offset));

    double length = (span.end - span.start) / TaskMemory::kSlices;
    std::array<Forecast::Memory, TaskMemory::kSlices> slices;
    slices.fill(held);
    for (size_t i = 0; i < frames.size(); ++i) {
      FrameLifetime &lifetime = *frames[i];
      bool ends = lifetime.lastUser == &span;
      Kind kind = lifetime.kind();
      for (size_t slice = 0; slice < slices.size(); ++slice)
        slices[slice][kind] +=
            (ends ? task.needed[i][slice]
                  : std::max(lifetime.bytes, task.filled[i][slice])) -
            lifetime.bytes;
      int64_t left = ends ? 0 : std::max(lifetime.bytes, task.filled[i].back());
      held[kind] += left - std::exchange(lifetime.bytes, left);
    }
    for (size_t slice = 0; slice < slices.size(); ++slice) {
      slices[slice][Temporaries] = task.temporaries[slice];
      note(span.start + slice * length, span.start + (slice + 1) * length,
           slices[slice]);
    }
  }

  void note(double start, double end, const Forecast::Memory &memory) {
    size_t count = stage.memory.size(), last = sliceAt(end, seconds, count);
    for (size_t slice = sliceAt(start, seconds, count); slice <= last; ++slice)
      if (total(memory) > total(stage.memory[slice]))
        stage.memory[slice] = memory;
  }

  const InstructionCosts &costs;
  double seconds;
  Forecast::Stage &stage;
  /// The memory that is in use between two tasks.
  Forecast::Memory held{};
  std::map<int, TaskMemory> tasks;
  std::map<int64_t, bool> repeated;
  std::map<std::pair<int64_t, std::optional<int64_t>>, FrameLifetime> lifetimes;
};

} // namespace

void followMemory(const InstructionCosts &costs, double seconds,
                  Forecast::Stage &stage) {
  MemoryFollower(costs, seconds, stage).run();
}

} // namespace distopt
