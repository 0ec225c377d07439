#ifndef DISTOPT_PASSES_TRAINING_UPDATEFUNCTION_H
#define DISTOPT_PASSES_TRAINING_UPDATEFUNCTION_H

#include "distopt/NN/NN.h"

#include "llvm/ADT/SetVector.h"

namespace distopt {

/// A function that updates one parameter, such as a traced optimizer's:
///
///   func.func private @lion(%weight, %gradient, %is_first: tensor<i1>,
///       %m {dist.name = "exp_avg", dist.role = "state"},
///       %lr {dist.name = "lr", dist.role = "setting"})
///       -> ({dist.updates = 0}, {dist.updates = 3})
///
/// Its ops fall into three parts. The *core* runs from the first to the last of
/// a chain of matrix products, as in Muon's Newton-Schulz iteration. If there
/// is no such chain, all ops are in the prologue.
struct UpdateFunction {
  enum FixedArgument : uint8_t { kWeight, kGradient, kIsFirst, kNumFixed };

  /// Checks the function's signature, and divides its ops.
  static mlir::FailureOr<UpdateFunction> read(mlir::func::FuncOp function);

  mlir::func::FuncOp function;
  llvm::SmallVector<mlir::Operation *> prologue, core, epilogue;
  /// The values that enter the core and differ between parameters.
  llvm::SetVector<mlir::Value> coreInputs;
  /// The core's values that the epilogue uses, or that the function returns.
  llvm::SetVector<mlir::Value> coreOutputs;

private:
  void findOwnValues();
  void divide();
  void chooseOutputs();
  void chooseInputs();
  /// Whether the op needs some of `values`, and no other value of a parameter.
  bool followsFrom(mlir::Operation *op,
                   const llvm::DenseSet<mlir::Value> &values) const;

  /// The values that differ between parameters, as no setting does.
  llvm::DenseSet<mlir::Value> own;
};

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_UPDATEFUNCTION_H
