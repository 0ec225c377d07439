#ifndef DISTOPT_PASSES_EXEC_EXTENTS_H
#define DISTOPT_PASSES_EXEC_EXTENTS_H

#include "distopt/Exec/Exec.h"
#include "distopt/Program/Instructions.h"

namespace distopt {

/// The bytes that a view spans.
Extent extentOf(mlir::Value view);

/// The memory that an `exec` op reads and writes through each of its views.
std::vector<Extent> extentsOf(mlir::Operation *op,
                              const mlir::SymbolTable &symbols);

} // namespace distopt

#endif // DISTOPT_PASSES_EXEC_EXTENTS_H
