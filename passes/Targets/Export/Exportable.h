#ifndef DISTOPT_PASSES_TARGETS_EXPORT_EXPORTABLE_H
#define DISTOPT_PASSES_TARGETS_EXPORT_EXPORTABLE_H

#include "distopt/Exec/Exec.h"

namespace distopt {

/// Whether a rank's program is in the form that a bundle can hold: only `exec`
/// ops, no recursion, and every buffer placed in its function's arena.
mlir::LogicalResult verifyExportable(mlir::ModuleOp program);

/// The bytes of arena of a function of such a program.
int64_t arenaOf(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_EXPORT_EXPORTABLE_H
