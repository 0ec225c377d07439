// Follows which bytes of a rank's planned buffers hold something that is still
// needed, by the addresses that its instructions touch.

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

  /// From the end of each run to its beginning.
  std::map<int64_t, int64_t> runs;
  int64_t count = 0;
};

/// What a task holds, in each of equal slices of its time.
class TaskMemory {
public:
  static constexpr size_t kSlices = 128;
  using Curve = std::array<int64_t, kSlices>;

  TaskMemory(const InstructionCosts &costs, const Function &task, size_t frames)
      : filled(frames), needed(frames), costs(costs) {
    list(task.body, 1);
    std::vector<ByteSet> seen(frames);
    for (const Touch &touch : touches)
      if (touch.frame) {
        seen.at(*touch.frame).insert(touch.bytes);
        raise(filled[*touch.frame], touch, seen[*touch.frame].size());
      }
    for (Curve &curve : filled)
      std::inclusive_scan(curve.begin(), curve.end(), curve.begin(),
                          std::ranges::max);
    lookBack(frames);
  }

  /// Of each frame that it is passed: the bytes that it has touched so far, and
  /// those that it has yet to.
  std::vector<Curve> filled, needed;
  Curve temporaries{};

private:
  struct Touch {
    std::optional<size_t> frame;
    Interval bytes;
    bool isWritten = false;
    double start = 0, end = 0;
  };

  /// An instruction's writes come after its reads.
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
            touches.push_back({base == Address::Base::Arena
                                   ? std::nullopt
                                   : std::optional<size_t>(index),
                               {offset + extent.offset, extent.bytes},
                               isWritten,
                               start,
                               seconds});
        }
    }
  }

  void lookBack(size_t frames) {
    std::vector<ByteSet> seen(frames);
    ByteSet live;
    std::vector<Interval> born;
    for (auto touch = touches.rbegin(); touch != touches.rend(); ++touch) {
      // What an instruction writes is free before that instruction.
      if (touch != touches.rbegin() && touch->isWritten &&
          !std::prev(touch)->isWritten)
        for (Interval bytes : std::exchange(born, {}))
          live.erase(bytes);
      ByteSet &bytes = touch->frame ? seen[*touch->frame] : live;
      if (!touch->frame && touch->isWritten)
        born.push_back(touch->bytes);
      else if (!touch->frame)
        std::erase(born, touch->bytes);
      bytes.insert(touch->bytes);
      if (touch->frame)
        raise(needed[*touch->frame], *touch, bytes.size());
      raise(temporaries, *touch, live.size());
    }
    for (Curve &curve : needed)
      std::inclusive_scan(curve.rbegin(), curve.rend(), curve.rbegin(),
                          std::ranges::max);
  }

  void raise(Curve &curve, const Touch &touch, int64_t bytes) const {
    auto sliceAt = [&](double time) {
      return std::min<size_t>(seconds > 0 ? kSlices * time / seconds : 0,
                              kSlices - 1);
    };
    for (size_t slice = sliceAt(touch.start); slice <= sliceAt(touch.end);
         ++slice)
      curve[slice] = std::max(curve[slice], bytes);
  }

  const InstructionCosts &costs;
  std::vector<Touch> touches;
  double seconds = 0;
};

Kind kindOf(const TensorInfo &tensor) {
  if (tensor.role == Role::State)
    return tensor.name == stateName(parameterOfState(tensor.name), kRoundedKey)
               ? Weights
               : Optimizer;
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
        lifeOf(span, offset).lastUser = &span;
    double idleSince = 0;
    for (const Forecast::Span &span : stage.spans) {
      note(idleSince, span.start, held);
      follow(span);
      idleSince = span.end;
    }
  }

private:
  /// What one frame holds for one micro-batch, or for all of them.
  struct Life {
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

  Life &lifeOf(const Forecast::Span &span, int64_t offset) {
    // The task that uses a frame first says whether each micro-batch has one.
    bool isRepeated =
        repeated.try_emplace(offset, span.microBatch.has_value()).first->second;
    return lives[{offset, isRepeated ? span.microBatch : std::nullopt}];
  }

  void follow(const Forecast::Span &span) {
    const TaskMemory &task =
        tasks
            .try_emplace(span.function, costs,
                         costs.program.functions.at(span.function),
                         span.frames.size())
            .first->second;
    std::vector<Life *> frames;
    for (int64_t offset : span.frames)
      frames.push_back(&lifeOf(span, offset));

    double length = (span.end - span.start) / TaskMemory::kSlices;
    std::array<Forecast::Memory, TaskMemory::kSlices> slices;
    slices.fill(held);
    for (size_t i = 0; i < frames.size(); ++i) {
      Life &life = *frames[i];
      bool ends = life.lastUser == &span;
      Kind kind = life.kind();
      for (size_t slice = 0; slice < slices.size(); ++slice)
        slices[slice][kind] +=
            (ends ? task.needed[i][slice]
                  : std::max(life.bytes, task.filled[i][slice])) -
            life.bytes;
      int64_t left = ends ? 0 : std::max(life.bytes, task.filled[i].back());
      held[kind] += left - std::exchange(life.bytes, left);
    }
    for (size_t slice = 0; slice < slices.size(); ++slice) {
      slices[slice][Temporaries] = task.temporaries[slice];
      note(span.start + slice * length, span.start + (slice + 1) * length,
           slices[slice]);
    }
  }

  void note(double start, double end, const Forecast::Memory &memory) {
    size_t count = stage.memory.size();
    auto sliceAt = [&](double time) {
      return std::min<size_t>(seconds > 0 ? count * time / seconds : 0,
                              count - 1);
    };
    for (size_t slice = sliceAt(start); slice <= sliceAt(end); ++slice)
      if (total(memory) > total(stage.memory[slice]))
        stage.memory[slice] = memory;
  }

  const InstructionCosts &costs;
  double seconds;
  Forecast::Stage &stage;
  /// Between two tasks.
  Forecast::Memory held{};
  std::map<int, TaskMemory> tasks;
  std::map<int64_t, bool> repeated;
  std::map<std::pair<int64_t, std::optional<int64_t>>, Life> lives;
};

} // namespace

void followMemory(const InstructionCosts &costs, double seconds,
                  Forecast::Stage &stage) {
  MemoryFollower(costs, seconds, stage).run();
}

} // namespace distopt
