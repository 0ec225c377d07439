#ifndef DISTOPT_PASSES_EXEC_EXTENTS_H
#define DISTOPT_PASSES_EXEC_EXTENTS_H

#include "distopt/Exec/Exec.h"
#include "distopt/Program/Instructions.h"

namespace distopt {

/// An instruction's `Extent`, whose sizes may be formulas.
struct ViewExtent {
  Size offset, bytes;
  bool isWritten = false;
};

/// The bytes that a view spans.
ViewExtent extentOf(mlir::Value view);

/// The memory that an `exec` op reads and writes through each of its views.
std::vector<ViewExtent> extentsOf(mlir::Operation *op,
                                  const mlir::SymbolTable &symbols);

} // namespace distopt

#endif // DISTOPT_PASSES_EXEC_EXTENTS_H
