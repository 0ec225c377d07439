#ifndef DISTOPT_PASSES_TRAINING_FUNCTIONUPDATER_H
#define DISTOPT_PASSES_TRAINING_FUNCTIONUPDATER_H

#include "UpdateFrame.h"
#include "UpdateFunction.h"

#include "mlir/IR/IRMapping.h"

#include <map>
#include <set>

namespace distopt {

/// Inlines an update function for each of its parameters.
///
/// Elementwise ops and reductions run on the state's shards. A core needs whole
/// matrices, so the ranks of a stage take one parameter each, in *rounds*. With
/// four ranks and three matrices of [m, n]:
///
///   stack   = concat(x0, x1, x2, zeros)    [4, m, n]
///   own     = to_local(stack)              [1, m, n] on each rank
///   results = from_local(core(own))        [4, m, n]
///
/// Each matrix so crosses the network once in each direction, and a rank holds
/// only one whole matrix at a time.
class FunctionUpdater {
public:
  FunctionUpdater(mlir::func::FuncOp main, UpdateFrame &frame);

  /// Makes the function of that name the update of `parameters`.
  mlir::LogicalResult add(llvm::StringRef name,
                          llvm::ArrayRef<mlir::BlockArgument> parameters);
  /// Builds a parameter's update, whose end may wait for a round to fill.
  void update(const UpdateFrame::Weight &weight, nn::Expr gradient);
  /// Builds the rounds that are not full, and erases the functions.
  void finish();

private:
  /// The function's values for one parameter.
  struct Instance {
    UpdateFrame::Weight weight;
    mlir::IRMapping values;
  };
  using Round = std::vector<Instance>;
  /// A function's name, and the chunks that use a parameter.
  using RoundKey = std::pair<std::string, std::set<int64_t>>;

  mlir::Value settingFor(mlir::BlockArgument argument);
  void inlineOps(llvm::ArrayRef<mlir::Operation *> ops,
                 mlir::IRMapping &values);
  void shareCore(const UpdateFunction &update, Round &round);
  void finishRound(const UpdateFunction &update, Round round);

  UpdateFrame &frame;
  mlir::SymbolTable symbols;
  dist::MeshAttr mesh;
  /// The axes along which the ranks of one stage lie.
  Axes axes;
  std::map<std::string, UpdateFunction> functions;
  llvm::DenseMap<mlir::Value, RoundKey> keys;
  std::map<RoundKey, Round> rounds;
  llvm::StringMap<mlir::Value> settings;
};

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_FUNCTIONUPDATER_H
