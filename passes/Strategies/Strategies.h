#ifndef DISTOPT_PASSES_STRATEGIES_STRATEGIES_H
#define DISTOPT_PASSES_STRATEGIES_STRATEGIES_H

#include "Model.h"

/// The parts of `dist-apply-plan`, in the order in which they run. Each only
/// adds annotations, so they combine. Their errors name the plan.
namespace distopt {

/// Marks as `dist.shared` the inputs whose dim 0 is not the batch, such as the
/// positions of one row or the weights of classes, and returns those of them
/// that have rows of their own. It needs no plan.
std::vector<SideInput> markSharedInputs(mlir::func::FuncOp function);

/// Turns `micro_batch_size` into a count, and checks that against the batch.
mlir::LogicalResult countMicroBatches(Plan &plan, mlir::func::FuncOp function);

mlir::LogicalResult insertSplitPoints(const Model &model);
/// How many that makes of the modules that the plan names.
mlir::FailureOr<int64_t> countSplitsAtModules(const Model &model);

mlir::LogicalResult markRecomputed(const Model &model);

/// Styles for a model that has none, from its graph alone. There are none if
/// `mp` is larger than its layers.
std::vector<WeightStyle> inferStyles(const Model &model);

/// An op whose weight a style cuts.
struct ParallelLayer {
  mlir::Operation *op = nullptr;
  /// Of a colwise matmul, the operand that it needs whole. Null for layers that
  /// end a tensor-parallel region.
  mlir::OpOperand *input = nullptr;
};

/// Cuts the weights that have a style, and pins their uses.
mlir::FailureOr<std::vector<ParallelLayer>> applyStyles(Model &model);

mlir::LogicalResult shardExperts(Model &model);

/// Over `mp`, as the switch and the sequence styles say.
mlir::LogicalResult shardSequence(const Model &model,
                                  llvm::ArrayRef<ParallelLayer> layers);

/// Says how each attention gets its keys and values from the ranks of `sep`.
mlir::LogicalResult shardContext(const Model &model);

mlir::LogicalResult applyZero(Model &model);

mlir::LogicalResult shardBatch(Model &model);

} // namespace distopt

#endif // DISTOPT_PASSES_STRATEGIES_STRATEGIES_H
