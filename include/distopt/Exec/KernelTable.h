#ifndef DISTOPT_EXEC_KERNELTABLE_H
#define DISTOPT_EXEC_KERNELTABLE_H

#include "distopt/Exec/Exec.h"

namespace distopt::exec {

/// Numbers kernels so that kernels with the same code, as in a model's repeated
/// layers, are kept and compiled once.
class KernelTable {
public:
  /// Returns the number of an equal kernel that came earlier, or else a new
  /// one.
  size_t insert(mlir::func::FuncOp kernel);

  llvm::ArrayRef<mlir::func::FuncOp> kernels() const { return distinct; }

private:
  std::vector<mlir::func::FuncOp> distinct;
  std::multimap<size_t, size_t> numbersByHash;
};

} // namespace distopt::exec

#endif // DISTOPT_EXEC_KERNELTABLE_H
