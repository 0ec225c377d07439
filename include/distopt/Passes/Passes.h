#ifndef DISTOPT_PASSES_PASSES_H
#define DISTOPT_PASSES_PASSES_H

#include "distopt/Exec/Exec.h"
#include "distopt/NN/NN.h"
#include "distopt/Plan/Plan.h"

#include "mlir/Pass/Pass.h"

namespace distopt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "distopt/Passes/Passes.h.inc"

/// `dist-apply-plan` for a plan that is already read.
std::unique_ptr<mlir::Pass> createApplyPlan(const Plan &plan);

/// The same for a plan that depends on the imported program, as a search's
/// does.
using PlanFinder = std::function<Plan(mlir::ModuleOp)>;
std::unique_ptr<mlir::Pass> createFindAndApplyPlan(PlanFinder finder);

/// Has `lower` take a copy of the pruned programs to planned buffers, and
/// writes their report to `path`, unless that is empty. With `explains`, a
/// remark says why each collective is there.
std::unique_ptr<mlir::Pass>
createReport(std::function<void(mlir::OpPassManager &)> lower, std::string path,
             bool explains);

/// `nn-specialize` for shapes by the arguments' names. It ignores other names.
std::unique_ptr<mlir::Pass>
createSpecializeTo(std::map<std::string, Shape> shapes);

/// Attaches to the ops of `nn`, `dist` and `linalg` their lowerings to `exec`.
void registerLowerings(mlir::DialectRegistry &registry);

/// Lets `stablehlo`, `chlo` and `sdy` parse in the generic form.
void registerForeignDialects(mlir::DialectRegistry &registry);

} // namespace distopt

#endif // DISTOPT_PASSES_PASSES_H
