#ifndef DISTOPT_PASSES_EXEC_ASYNCLIVERANGES_H
#define DISTOPT_PASSES_EXEC_ASYNCLIVERANGES_H

#include "distopt/Exec/Exec.h"

namespace distopt {

/// The part of stream 0's work during which an op of another stream may run.
struct AsyncLiveRange {
  /// The record that the op waits for, and the wait of stream 0 that covers the
  /// op. Either is null if the function has none that is sure to run.
  mlir::Operation *fork = nullptr, *join = nullptr;
};

/// Returns the range of each op of the function that runs on a stream other
/// than 0.
llvm::DenseMap<mlir::Operation *, AsyncLiveRange>
findAsyncLiveRanges(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_EXEC_ASYNCLIVERANGES_H
