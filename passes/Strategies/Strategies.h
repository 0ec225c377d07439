#ifndef DISTOPT_PASSES_STRATEGIES_STRATEGIES_H
#define DISTOPT_PASSES_STRATEGIES_STRATEGIES_H

#include "Model.h"

/// The strategies of `dist-apply-plan`, in the order in which they run. Each
/// strategy only adds annotations, so strategies combine freely. Their errors
/// name the plan's file.
namespace distopt {

/// Marks as `dist.shared` the inputs whose dim 0 is not the batch, such as the
/// positions of one row or a loss's weight for each label. Returns the marked
/// inputs that have rows of their own. No plan is needed.
std::vector<SideInput> markSharedInputs(mlir::func::FuncOp function);

/// Collectives need even shards. If the plan moves the shards of a named size,
/// and the example's are even, this makes the program one for even shards only.
/// It may also fix the number of rows, where that saves copying the shards.
mlir::LogicalResult preferEvenShards(const Plan &plan,
                                     mlir::func::FuncOp function);

/// Turns `micro_batch_size` into a count, and checks that against the batch.
mlir::LogicalResult countMicroBatches(Plan &plan, mlir::func::FuncOp function);

/// Pipeline parallelism: marks where each chunk ends.
mlir::LogicalResult insertSplitPoints(const Model &model);
/// Returns how many split points the modules that the plan names would get.
mlir::FailureOr<int64_t> countSplitsAtModules(const Model &model);

/// Activation checkpointing: marks the ops of the modules to recompute.
mlir::LogicalResult markRecomputed(const Model &model);

/// Infers tensor-parallel styles from the model's graph alone. The list is
/// empty if `mp` is larger than the layers' feature counts.
std::vector<WeightStyle> inferStyles(const Model &model);

/// An op whose weight a style shards.
struct ParallelLayer {
  mlir::Operation *op = nullptr;
  /// For a colwise matmul, the activation operand, which must be replicated
  /// over `mp`. Null for a layer that ends a tensor-parallel region.
  mlir::OpOperand *input = nullptr;
};

/// Tensor parallelism: shards the weights that have a style, and pins their
/// uses.
mlir::FailureOr<std::vector<ParallelLayer>> applyStyles(Model &model);

/// Repeats the key heads of each attention whose groups of heads `mp` would
/// split unevenly, as 4 ranks do 40 query heads with 10 key heads.
void repeatKeyHeadsForStyles(const Model &model);

/// Returns patterns for the weights that routed matmuls multiply by.
std::vector<std::string> inferExperts(const Model &model);

/// Expert parallelism: shards the experts' weights over `ep`.
mlir::LogicalResult shardExperts(Model &model);

/// Sequence parallelism: shards the sequence over `mp`, as
/// `mp_config.sequence_parallel` and the sequence styles ask.
mlir::LogicalResult shardSequence(const Model &model,
                                  llvm::ArrayRef<ParallelLayer> layers);

/// Context parallelism: says how each attention gets its keys and values from
/// the ranks of `sep`.
mlir::LogicalResult shardContext(const Model &model);

/// ZeRO and FSDP: shards the optimizer's state, the gradients and the weights.
mlir::LogicalResult applyZero(Model &model);

/// Data parallelism: shards the inputs, and splits them into micro-batches.
mlir::LogicalResult shardBatch(Model &model);

} // namespace distopt

#endif // DISTOPT_PASSES_STRATEGIES_STRATEGIES_H
