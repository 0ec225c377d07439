#ifndef DISTOPT_PASSES_TRAINING_GRADIENTS_H
#define DISTOPT_PASSES_TRAINING_GRADIENTS_H

#include "distopt/NN/Expr.h"

namespace distopt {

/// Returns the sharding of a parameter's optimizer state, or null if that
/// sharding is left to completion.
dist::ShardingAttr stateShardingOf(const dist::TensorAttrs &parameter);

/// Wraps a value in an isolated constraint, which shards the value for the
/// optimizer without affecting the model's shardings. Returns the value itself
/// if `sharding` leaves anything to completion.
nn::Expr isolate(nn::Expr value, dist::ShardingAttr sharding);

/// Returns the parameters whose `dist.accumulation` is `kind`.
llvm::SmallVector<mlir::BlockArgument>
withAccumulation(mlir::func::FuncOp function, llvm::StringRef kind);

/// Multiplies a tensor by a scalar of any float type.
nn::Expr scaled(nn::Expr tensor, mlir::Value factor);

/// Prepares gradients for the update: reduces them over the ranks, undoes the
/// loss scale, and computes their global norm for clipping.
class Gradients {
public:
  /// `builder` makes ops that run after the micro-batches. `lossScale` may be
  /// null.
  Gradients(mlir::func::FuncOp function, mlir::ImplicitLocOpBuilder &builder,
            mlir::Value lossScale);

  /// Returns the gradient summed over all ranks, unscaled, and sharded like the
  /// parameter's state. It includes what earlier calls have accumulated. The
  /// ops are built on the first call for a parameter.
  nn::Expr sum(mlir::BlockArgument parameter, mlir::Value gradient);
  /// Returns the norm, in f64, of all gradients that `sum` has returned so far.
  nn::Expr norm() const;

private:
  struct Entry {
    mlir::Value gradient;
    /// The chunk that computes the gradient, or its last term.
    int64_t chunk = 0;
    bool isZero = false;
  };

  int64_t chunkOf(mlir::Value value) const {
    return chunks.lookup(value.getDefiningOp());
  }
  bool spansChunks(mlir::Value gradient) const;
  nn::Expr reduce(const dist::TensorAttrs &parameter, mlir::Value gradient);

  mlir::ImplicitLocOpBuilder &builder;
  /// The 16-bit type in which ranks add their partial sums, or null.
  mlir::Type reductionType;
  /// One over the loss scale, or null if the loss is not scaled.
  mlir::Value unscaling;
  llvm::DenseMap<mlir::Operation *, int64_t> chunks;
  /// The accumulators, by the names of their parameters.
  llvm::DenseMap<mlir::Attribute, mlir::Value> accumulators;
  llvm::MapVector<mlir::Value, Entry> entries;
};

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_GRADIENTS_H
