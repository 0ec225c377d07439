#ifndef DISTOPT_PASSES_EXEC_ASYNCLIVERANGES_H
#define DISTOPT_PASSES_EXEC_ASYNCLIVERANGES_H

#include "distopt/Exec/Exec.h"

namespace distopt {

/// The part of stream 0's work during which an op of another stream may run.
struct AsyncLiveRange {
  /// The record that the op waits for, and the wait that covers it. Null where
  /// the function has none that is sure to run.
  mlir::Operation *fork = nullptr, *join = nullptr;
};

/// For each op of the function that does work on another stream than 0.
llvm::DenseMap<mlir::Operation *, AsyncLiveRange>
findAsyncLiveRanges(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_EXEC_ASYNCLIVERANGES_H
