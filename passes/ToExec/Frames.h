#ifndef DISTOPT_PASSES_TOEXEC_FRAMES_H
#define DISTOPT_PASSES_TOEXEC_FRAMES_H

#include "distopt/Exec/Exec.h"
#include "distopt/Schedule/Timeline.h"

namespace distopt {

/// Where the values that pass between one stage's tasks live.
///
/// The results of a task that the same tasks use share a *frame*, so a call
/// passes a few addresses however many values it saves. The frames of a
/// repeated task form a ring, with a slot for each micro-batch that is in
/// flight. The tensors of a bucket lie side by side.
class Frames {
public:
  struct Frame {
    /// The size of one slot.
    Size bytes = 0;
    int64_t slots = 1;
    /// The frame whose memory has the slots, which is this one unless it is
    /// pooled.
    size_t pool = 0;
    /// In a pool, the slot of each micro-batch. The table repeats.
    Shape table;
  };

  struct Storage {
    /// Set for the program's arguments and results, and otherwise null.
    exec::TensorOp tensor;
    size_t frame = 0;
    Size offset = 0;
  };

  /// Runs of tasks that start together, each with its micro-batch: one task
  /// that computes, or neighbouring transfers.
  using RunGroup = std::vector<std::pair<dist::TaskOp, int64_t>>;

  /// `tensors` has the values of `main` that need no frame.
  Frames(mlir::func::FuncOp main, const mlir::SymbolTable &symbols,
         const llvm::DenseMap<mlir::Value, exec::TensorOp> &tensors,
         llvm::ArrayRef<RunGroup> timeline);

  Storage storageOf(mlir::Value value) const { return storage.at(value); }
  const std::vector<Frame> &all() const { return frames; }
  /// Returns the frames that hold a task's operands and results.
  llvm::SmallVector<size_t> usedBy(dist::TaskOp task) const;

  /// For each micro-batch, the first and the last position in the timeline at
  /// which a frame is in use.
  using LiveRanges = llvm::MapVector<int64_t, std::pair<size_t, size_t>>;

private:
  void pool(const std::map<size_t, LiveRanges> &candidates);

  std::vector<Frame> frames;
  llvm::DenseMap<mlir::Value, Storage> storage;
};

} // namespace distopt

#endif // DISTOPT_PASSES_TOEXEC_FRAMES_H
