#ifndef DISTOPT_PASSES_STRATEGIES_BATCH_H
#define DISTOPT_PASSES_STRATEGIES_BATCH_H

#include "Model.h"

namespace distopt {

/// The inputs that have a dim and are not marked `dist.shared`. After
/// `markSharedInputs`, they all have the batch's rows as dim 0.
llvm::SmallVector<mlir::BlockArgument> batchInputs(mlir::func::FuncOp function);

/// Follows the inputs' rows and positions forward through a model, to tell
/// where an activation has them.
class BatchTracker {
public:
  /// `sequenceAxes` are to cut the sequence.
  BatchTracker(const Model &model, const Axes &sequenceAxes);

  /// How a value is cut if it is cut like the inputs.
  Layout follow(mlir::Value value) const;
  /// The same, but with the sequence where `sequence_dim` says, if it does.
  /// Nothing, for a value without the sequence.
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

/// For where `sep` cuts the sequence.
PlanEntry contextEntry(const Plan &plan);

/// The sharding that has the dims of `layout` which `axes` cut, and leaves all
/// others open.
Sharding cutBy(const Layout &layout, const Axes &axes);
/// The same, but with those dims gathered over `axes`.
Sharding gatheredOver(const Layout &layout, const Axes &axes);

} // namespace distopt

#endif // DISTOPT_PASSES_STRATEGIES_BATCH_H
