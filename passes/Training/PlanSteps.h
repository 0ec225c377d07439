#ifndef DISTOPT_PASSES_TRAINING_PLANSTEPS_H
#define DISTOPT_PASSES_TRAINING_PLANSTEPS_H

#include "distopt/Passes/Passes.h"

#include <set>

/// The parts of `dist-apply-plan`. They throw an `Error` that names the plan.
namespace distopt {

/// The path of the module that an op came from; "" for the root.
std::string_view moduleOf(mlir::Operation *op);

/// Every module that has an op or a weight in it.
std::set<std::string> moduleNames(mlir::func::FuncOp function);

/// Cuts the weights that have a style, and pins their uses.
void applyStyles(const Plan &plan, mlir::func::FuncOp function);

void insertSplitPoints(const Plan &plan, mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_PLANSTEPS_H
