#ifndef DISTOPT_PASSES_TRAINING_GRADIENTS_H
#define DISTOPT_PASSES_TRAINING_GRADIENTS_H

#include "distopt/NN/Expr.h"

namespace distopt {

/// Null if it is left to completion.
dist::ShardingAttr stateShardingOf(const dist::TensorAttrs &parameter);

/// A constraint that cuts a value for the optimizer alone, and keeps the
/// model's cuts out of it; or, if `sharding` leaves anything to completion, the
/// value itself.
nn::Expr isolate(nn::Expr value, dist::ShardingAttr sharding);

/// What happens to gradients between the backward pass and the update.
class Gradients {
public:
  /// `builder` makes ops that run after the micro-batches.
  Gradients(mlir::func::FuncOp function, mlir::ImplicitLocOpBuilder &builder);

  /// Has the gradient summed into the sharding of the parameter's state.
  void add(mlir::BlockArgument parameter, mlir::Value gradient);
  /// Multiplies all by a scalar.
  void scale(nn::Expr factor);
  /// The norm of all together, in f64.
  nn::Expr norm() const;

  mlir::Value of(mlir::Value parameter) const {
    return entries.lookup(parameter).gradient;
  }

private:
  struct Entry {
    mlir::Value gradient;
    /// The chunk that makes it, or its last part.
    int64_t chunk = 0;
  };

  int64_t chunkOf(mlir::Value value) const {
    return chunks.lookup(value.getDefiningOp());
  }
  bool spansChunks(mlir::Value gradient) const;
  nn::Expr reduce(const dist::TensorAttrs &parameter, mlir::Value gradient);

  mlir::ImplicitLocOpBuilder &builder;
  /// Null, unless ranks are to add their pieces in 16 bits.
  mlir::Type reductionType;
  llvm::DenseMap<mlir::Operation *, int64_t> chunks;
  llvm::MapVector<mlir::Value, Entry> entries;
};

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_GRADIENTS_H
