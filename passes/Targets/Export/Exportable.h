#ifndef DISTOPT_PASSES_TARGETS_EXPORT_EXPORTABLE_H
#define DISTOPT_PASSES_TARGETS_EXPORT_EXPORTABLE_H

#include "distopt/Exec/Exec.h"

namespace distopt {

/// Emits an error unless a bundle can hold the program: it has only `exec` ops
/// and no recursion, and every buffer is placed in its function's arena.
mlir::LogicalResult verifyExportable(mlir::ModuleOp program);

/// Returns the size in bytes of the arena of a function in such a program.
int64_t arenaOf(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_EXPORT_EXPORTABLE_H
