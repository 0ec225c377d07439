#ifndef DISTOPT_PASSES_STRATEGIES_MODEL_H
#define DISTOPT_PASSES_STRATEGIES_MODEL_H

#include "distopt/Passes/Passes.h"
#include "distopt/Support/Error.h"
#include "passes/Analysis/Causes.h"
#include "passes/Analysis/Diagnostics.h"

#include <set>

namespace distopt {

/// An error that names the plan's file.
template <typename... Parts>
mlir::InFlightDiagnostic emitPlanError(const Plan &plan,
                                       mlir::Operation *function,
                                       const Parts &...parts) {
  return emitErrorIn(function->getContext(), plan.source) << concat(parts...);
}

/// The path of the module that an op came from; "" for the root.
std::string_view moduleOf(mlir::Operation *op);

using Uses = llvm::SmallVector<mlir::OpOperand *>;

Uses usesOf(mlir::Value value);
mlir::Value beforeConstraints(mlir::Value value);

/// An input with rows that are not the batch's, as a second tower's are or a
/// regulariser's anchors. The data axes shard it too, whatever its size.
struct SideInput {
  mlir::BlockArgument input;
  /// Whether micro-batches can share its rows out; see `DimFlow::isOnlySummed`.
  bool isOnlySummed = false;
};

/// A function as a plan sees it: modules and weights with names, to which the
/// plan's steps add annotations.
class Model {
public:
  /// The module around `function` has the plan's mesh.
  Model(const Plan &plan, mlir::func::FuncOp function);
  Model(const Model &) = delete;
  Model &operator=(const Model &) = delete;
  /// Gives the arguments their attributes, which are slow to change one by one.
  ~Model();

  template <typename... Parts>
  mlir::InFlightDiagnostic error(const Parts &...parts) const {
    return emitPlanError(plan, function, parts...);
  }

  struct Matches {
    std::vector<std::string> modules, weights;
  };
  /// The modules and the weights that a pattern names.
  Matches match(const std::string &pattern) const;
  /// The next three emit an error if a pattern matches nothing.
  mlir::FailureOr<Matches> matchSome(const std::string &pattern) const;
  mlir::FailureOr<std::vector<std::string>>
  matchModules(const std::string &pattern) const;
  /// The weights that the patterns name, and those in the modules that they
  /// name.
  mlir::FailureOr<llvm::SetVector<mlir::BlockArgument>>
  matchWeights(const std::vector<std::string> &patterns) const;
  std::vector<std::string> weightsIn(const std::string &module) const;

  /// How an argument is stored, if that has been said.
  std::optional<Layout> givenLayout(mlir::BlockArgument argument) const;
  Layout storedLayout(mlir::BlockArgument argument) const;
  void annotate(mlir::BlockArgument argument, llvm::StringRef key,
                const Layout &layout);

  /// Puts a constraint between a value and some of its uses, before the first
  /// of them. It is a part of the same module as that one.
  dist::ConstraintOp constrainUses(llvm::ArrayRef<mlir::OpOperand *> uses,
                                   const Sharding &sharding,
                                   const PlanEntry &entry) const;
  /// The same, right after the value's op, and as a part of its module.
  dist::ConstraintOp constrainResult(llvm::ArrayRef<mlir::OpOperand *> uses,
                                     const Sharding &sharding,
                                     const PlanEntry &entry) const;

  const Plan &plan;
  mlir::func::FuncOp function;
  dist::MeshAttr mesh;
  /// All that have an op or a weight in them.
  std::set<std::string> modules;
  /// A tied weight is here under each of its names.
  std::map<std::string, mlir::BlockArgument> weights;
  std::vector<SideInput> sideInputs;

private:
  dist::ConstraintOp constrain(llvm::ArrayRef<mlir::OpOperand *> uses,
                               const Sharding &sharding, const PlanEntry &entry,
                               mlir::Operation *served) const;

  std::vector<mlir::NamedAttrList> arguments;
};

/// The dim of a tensor that is just that factor of a rule.
std::optional<size_t> dimWith(const Rule::TensorMap &tensor, int factor);

/// Has the backward pass run `op` again, wherever its result goes.
void alwaysRecompute(mlir::Operation *op);

} // namespace distopt

#endif // DISTOPT_PASSES_STRATEGIES_MODEL_H
