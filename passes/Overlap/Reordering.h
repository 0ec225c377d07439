#ifndef DISTOPT_PASSES_OVERLAP_REORDERING_H
#define DISTOPT_PASSES_OVERLAP_REORDERING_H

#include "mlir/IR/Block.h"

namespace distopt {

/// Collects moves of ops within a block, and applies them all at once.
/// Positions always refer to the original order, so the work is not quadratic.
class Reordering {
public:
  /// Gap `n` lies between the ops at positions `n` and `n + 1`.
  using Gap = int64_t;

  explicit Reordering(mlir::Block &body);

  Gap after(mlir::Operation *op) const { return positions.at(op); }
  Gap before(mlir::Operation *op) const { return after(op) - 1; }

  /// Schedules `op`, which may be new, after the ops that have been moved to
  /// `gap` so far.
  void move(mlir::Operation *op, Gap gap) { targets[op] = {gap, ++moves}; }
  /// Reorders the block. Within a gap, an op follows the ops whose results it
  /// uses.
  void apply();

private:
  void emit(mlir::Operation *op);

  mlir::Block &body;
  llvm::DenseMap<mlir::Operation *, Gap> positions;
  llvm::DenseMap<mlir::Operation *, std::pair<Gap, int64_t>> targets;
  int64_t moves = 0;
};

} // namespace distopt

#endif // DISTOPT_PASSES_OVERLAP_REORDERING_H
