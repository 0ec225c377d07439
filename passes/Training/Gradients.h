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

/// A tensor times a scalar of any float type.
nn::Expr scaled(nn::Expr tensor, mlir::Value factor);

/// What happens to gradients between the backward pass and the update.
class Gradients {
public:
  /// `builder` makes ops that run after the micro-batches. `lossScale` may be
  /// null.
  Gradients(mlir::func::FuncOp function, mlir::ImplicitLocOpBuilder &builder,
            mlir::Value lossScale);

  /// The gradient of all ranks together, unscaled, and cut as the parameter's
  /// state is. It is made on first need.
  nn::Expr sum(mlir::BlockArgument parameter, mlir::Value gradient);
  /// The norm of all sums so far, in f64.
  nn::Expr norm() const;

private:
  struct Entry {
    mlir::Value gradient;
    /// The chunk that makes it, or its last part.
    int64_t chunk = 0;
    bool isZero = false;
  };

  int64_t chunkOf(mlir::Value value) const {
    return chunks.lookup(value.getDefiningOp());
  }
  bool spansChunks(mlir::Value gradient) const;
  nn::Expr reduce(const dist::TensorAttrs &parameter, mlir::Value gradient);

  mlir::ImplicitLocOpBuilder &builder;
  /// Null, unless ranks are to add their pieces in 16 bits.
  mlir::Type reductionType;
  /// Null, or one over the loss scale.
  mlir::Value unscaling;
  llvm::DenseMap<mlir::Operation *, int64_t> chunks;
  llvm::MapVector<mlir::Value, Entry> entries;
};

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_GRADIENTS_H
