#ifndef DISTOPT_PASSES_TRAINING_UPDATEFRAME_H
#define DISTOPT_PASSES_TRAINING_UPDATEFRAME_H

#include "UpdateCounts.h"

namespace distopt {

/// What stands around every optimizer's formula: the state's sharding and
/// offloading, master weights, and steps that are skipped.
class UpdateFrame {
public:
  /// `builder` makes ops that run after the micro-batches.
  UpdateFrame(mlir::ModuleOp module, mlir::ImplicitLocOpBuilder &builder,
              nn::SignatureEditor &editor);

  /// A parameter as its update sees it.
  struct Weight {
    mlir::BlockArgument parameter;
    /// The parameter's master weight, or else the parameter itself.
    mlir::BlockArgument master;
    /// The value before the update, in 32 bits or more, and sharded like the
    /// state.
    mlir::Value value;
  };

  /// `written` is null, or the value that the forward pass gave the parameter.
  Weight read(mlir::BlockArgument parameter, mlir::Value written);
  void write(const Weight &weight, nn::Expr next);

  /// `initializer` may be null.
  mlir::BlockArgument addSetting(mlir::Type type, const std::string &name,
                                 mlir::Attribute initializer);
  /// Returns the type of the parameter's moments and of its master weight.
  mlir::RankedTensorType stateTypeOf(mlir::BlockArgument parameter) const;
  /// State of the parameter's shape takes `dist.state_sharding`. The sharding
  /// of other state is left to completion.
  mlir::BlockArgument addState(mlir::BlockArgument parameter,
                               std::string_view key, mlir::Type type);
  /// Updates the argument to `next`, or to `old` if the step is skipped.
  /// Returns that value before it is rounded to the argument's type.
  nn::Expr store(mlir::BlockArgument argument, nn::Expr old, nn::Expr next);

  mlir::ImplicitLocOpBuilder &builder;
  /// Null if the optimizer has no moments.
  const UpdateCounts *counts = nullptr;
  /// Whether this step's update takes place. Null if the update always does.
  mlir::Value applies;

private:
  nn::SignatureEditor &editor;
  /// Whether a 16-bit parameter has an f32 master weight and f32 state.
  bool hasMasters;
  /// The attribute that offloads a tensor, or null if the state stays on the
  /// device.
  mlir::Attribute offload;
};

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_UPDATEFRAME_H
