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

/// `nn-specialize` for shapes by the arguments' names. It ignores other names.
std::unique_ptr<mlir::Pass>
createSpecializeTo(std::map<std::string, Shape> shapes);

/// Attaches to the ops of `nn`, `dist` and `linalg` their lowerings to `exec`.
void registerLowerings(mlir::DialectRegistry &registry);

/// Lets `stablehlo`, `chlo` and `sdy` parse in the generic form.
void registerForeignDialects(mlir::DialectRegistry &registry);

} // namespace distopt

#endif // DISTOPT_PASSES_PASSES_H
