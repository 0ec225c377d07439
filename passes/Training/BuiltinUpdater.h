#ifndef DISTOPT_PASSES_TRAINING_BUILTINUPDATER_H
#define DISTOPT_PASSES_TRAINING_BUILTINUPDATER_H

#include "UpdateFrame.h"

namespace distopt {

/// Builds the updates of one group of SGD, Adam or AdamW, with PyTorch's
/// formulas. Scalars are worked out in f64, as PyTorch does, and once for the
/// whole group. Factors that depend on a parameter's count of updates are
/// vectors, of which each update reads its own element.
class BuiltinUpdater {
public:
  /// `number` is the group's, and names its settings.
  BuiltinUpdater(const OptimizerConfig::Group &group, size_t number,
                 llvm::ArrayRef<mlir::BlockArgument> members,
                 UpdateFrame &frame);

  void update(const UpdateFrame::Weight &weight, nn::Expr gradient);

private:
  nn::Expr countsOf(llvm::ArrayRef<mlir::BlockArgument> members);
  nn::Expr updated(nn::Expr weight, nn::Expr gradient);
  nn::Expr broadcastToParameter(mlir::Value factor);
  nn::Expr decayOf(nn::Expr weight);
  nn::Expr advance(std::string_view key,
                   llvm::function_ref<nn::Expr(nn::Expr)> next);
  nn::Expr sgd(nn::Expr gradient);
  nn::Expr adam(nn::Expr gradient);

  const OptimizerConfig::Group &group;
  UpdateFrame &frame;
  mlir::ImplicitLocOpBuilder &builder;
  mlir::Value weightDecay, rate, firstDecay, firstGain, secondDecay, secondGain,
      correction, epsilon;
  llvm::DenseMap<std::pair<mlir::Value, mlir::Type>, mlir::Value> conversions;
  /// The entry of the counts with which the group's vectors begin.
  int64_t firstEntry = 0;
  /// The parameter that is being updated.
  mlir::BlockArgument parameter;
};

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_BUILTINUPDATER_H
