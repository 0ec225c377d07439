#ifndef DISTOPT_NN_SIGNATURE_H
#define DISTOPT_NN_SIGNATURE_H

#include "distopt/NN/NN.h"

namespace distopt::nn {

/// Adds arguments and results to a function. Its type and attributes change
/// once, on destruction, so that adding many takes linear time.
class SignatureEditor {
public:
  explicit SignatureEditor(mlir::func::FuncOp function);
  SignatureEditor(const SignatureEditor &) = delete;
  SignatureEditor &operator=(const SignatureEditor &) = delete;
  ~SignatureEditor();

  struct Result {
    mlir::Value value;
    mlir::NamedAttrList attrs;
  };

  mlir::BlockArgument addArgument(mlir::Type type, const std::string &name,
                                  Role role);
  void addResult(mlir::Value value, const std::string &name);
  /// Makes `value` the argument's value in the next step.
  void addUpdate(mlir::Value value, mlir::BlockArgument argument);

  std::vector<mlir::NamedAttrList> arguments;
  std::vector<Result> results;

private:
  mlir::func::FuncOp function;
  mlir::Builder builder;
};

/// Returns the argument that has this name and the role of state, or null.
mlir::BlockArgument findState(mlir::func::FuncOp function,
                              std::string_view name);
/// Passes find the step counter, the seed and the loss scale by name. This
/// checks the types of arguments with those names, and that the step counter is
/// updated.
mlir::LogicalResult verifyOwnState(mlir::func::FuncOp function);

/// The argument that counts the steps done so far. It is added on first need.
mlir::Value getStepCounter(mlir::func::FuncOp function);
/// The argument that holds the random seed. It is added on first need, and as
/// state it is restored from a checkpoint.
mlir::Value getRandomSeed(mlir::func::FuncOp function);

} // namespace distopt::nn

#endif // DISTOPT_NN_SIGNATURE_H
