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

/// Lets `stablehlo`, `chlo` and `sdy` parse in the generic form.
void registerForeignDialects(mlir::DialectRegistry &registry);

} // namespace distopt

#endif // DISTOPT_PASSES_PASSES_H
