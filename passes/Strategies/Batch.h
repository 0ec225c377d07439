#ifndef DISTOPT_PASSES_STRATEGIES_BATCH_H
#define DISTOPT_PASSES_STRATEGIES_BATCH_H

#include "Model.h"

namespace distopt {

/// Returns the inputs that have a dim and are not marked `dist.shared`. After
/// `markSharedInputs`, they all have the batch's rows as dim 0.
llvm::SmallVector<mlir::BlockArgument> batchInputs(mlir::func::FuncOp function);

/// Follows the batch and sequence dims of the inputs forward through a model,
/// to tell which dims of an activation they have become.
class BatchTracker {
public:
  /// `sequenceAxes` are the axes that will shard the sequence.
  BatchTracker(const Model &model, const Axes &sequenceAxes);

  /// Returns the layout that a value has if it is sharded like the inputs.
  Layout follow(mlir::Value value) const;
  /// Returns the layout that `follow` gives, with the sequence moved to
  /// `sequence_dim` if the plan sets that key. Returns nothing for a value that
  /// has no sequence.
  std::optional<Layout> withSequence(mlir::Value value);
  /// Fails if `withSequence` has met an activation that lacks `sequence_dim`.
  mlir::LogicalResult verifySequenceDim() const;

private:
  void follow(mlir::Operation *op);

  const Model &model;
  Axes sequenceAxes;
  llvm::DenseMap<mlir::Value, Layout> layouts;
  std::optional<size_t> tooFewDims;
};

/// Returns the plan entry that explains why `sep` shards the sequence.
PlanEntry contextEntry(const Plan &plan);

/// Returns a sharding that copies the dims of `layout` which `axes` shard, and
/// leaves all other dims open.
Sharding shardedOver(const Layout &layout, const Axes &axes);
/// Returns the sharding that `shardedOver` gives, after an all-gather over
/// `axes`.
Sharding gatheredOver(const Layout &layout, const Axes &axes);

} // namespace distopt

#endif // DISTOPT_PASSES_STRATEGIES_BATCH_H
