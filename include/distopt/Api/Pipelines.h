#ifndef DISTOPT_API_PIPELINES_H
#define DISTOPT_API_PIPELINES_H

#include "distopt/Plan/Plan.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"

namespace distopt {

void registerDialects(mlir::DialectRegistry &registry);

/// Makes every pass, and `dist-pipeline`, available by name.
void registerPassesAndPipelines();

/// From a single-device program to each class of ranks' own, with its
/// collectives. `applyPlan` is a `dist-apply-plan` pass.
void buildDistributionPipeline(mlir::OpPassManager &passes,
                               std::unique_ptr<mlir::Pass> applyPlan,
                               bool keepGradients = false);

/// From there to `exec`, with planned buffers.
void buildLoweringPipeline(mlir::OpPassManager &passes);

} // namespace distopt

#endif // DISTOPT_API_PIPELINES_H
