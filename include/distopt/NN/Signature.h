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

/// The argument of that name, if there is one and it is state.
mlir::BlockArgument findState(mlir::func::FuncOp function,
                              std::string_view name);
/// Whether the state that passes find by its name is what they take it for.
mlir::LogicalResult verifyOwnState(mlir::func::FuncOp function);

/// The argument that counts the steps done so far. It is added on first need.
mlir::Value getStepCounter(mlir::func::FuncOp function);
/// The same for the seed. As state, it comes back with a checkpoint.
mlir::Value getRandomSeed(mlir::func::FuncOp function);

} // namespace distopt::nn

#endif // DISTOPT_NN_SIGNATURE_H
