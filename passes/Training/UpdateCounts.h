#ifndef DISTOPT_PASSES_TRAINING_UPDATECOUNTS_H
#define DISTOPT_PASSES_TRAINING_UPDATECOUNTS_H

#include "distopt/NN/Expr.h"
#include "distopt/NN/Signature.h"

namespace distopt {

/// How often each parameter has been updated. PyTorch counts that for each, so
/// a layer that is unfrozen late starts its bias correction anew. Here the
/// state is one vector, of the steps that each weight has missed.
class UpdateCounts {
public:
  /// Adds the state and its update. `steps` counts the earlier steps that took
  /// place, and `applies`, unless it is null, says whether this one does.
  UpdateCounts(mlir::func::FuncOp function, nn::SignatureEditor &editor,
               nn::Expr steps, mlir::Value applies,
               llvm::function_ref<bool(mlir::BlockArgument)> isUpdated);

  /// The number of a weight's entry, which is its place among the parameters
  /// and the frozen arguments.
  int64_t entryOf(mlir::BlockArgument weight) const {
    return entries.at(weight);
  }

  /// For each entry, the number of updates before this one.
  mlir::Value counts;

private:
  llvm::DenseMap<mlir::Value, int64_t> entries;
};

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_UPDATECOUNTS_H
