#ifndef DISTOPT_PASSES_VERIFY_TASKS_H
#define DISTOPT_PASSES_VERIFY_TASKS_H

#include "mlir/IR/BuiltinOps.h"

namespace distopt {

/// Checks a program that `dist-outline` has been through as `State::Sharded`
/// checks one before it. Each task must also get and give the shardings that
/// its function declares.
mlir::LogicalResult verifyTasks(mlir::ModuleOp module);

} // namespace distopt

#endif // DISTOPT_PASSES_VERIFY_TASKS_H
