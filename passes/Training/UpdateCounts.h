#ifndef DISTOPT_PASSES_TRAINING_UPDATECOUNTS_H
#define DISTOPT_PASSES_TRAINING_UPDATECOUNTS_H

#include "distopt/NN/Expr.h"
#include "distopt/NN/Signature.h"

namespace distopt {

/// Counts how often each parameter has been updated. PyTorch keeps a count for
/// each parameter, so a layer that is unfrozen late starts its bias correction
/// anew. Here the state is one vector, which holds the number of steps that
/// each weight has missed.
class UpdateCounts {
public:
  /// Adds the state and its update. `steps` counts the earlier steps that took
  /// place, and `applies`, unless it is null, says whether this step does.
  UpdateCounts(mlir::func::FuncOp function, nn::SignatureEditor &editor,
               nn::Expr steps, mlir::Value applies,
               llvm::function_ref<bool(mlir::BlockArgument)> isUpdated);

  /// Returns the index of a weight's entry, which is the weight's position
  /// among the parameters and the frozen arguments.
  int64_t entryOf(mlir::BlockArgument weight) const {
    return entries.at(weight);
  }

  /// For each entry, the number of updates before this step.
  mlir::Value counts;

private:
  llvm::DenseMap<mlir::Value, int64_t> entries;
};

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_UPDATECOUNTS_H
