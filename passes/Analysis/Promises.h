#ifndef DISTOPT_PASSES_ANALYSIS_PROMISES_H
#define DISTOPT_PASSES_ANALYSIS_PROMISES_H

#include "distopt/NN/NN.h"

/// What becomes of `nn.with_shape` in a function whose dynamic dims have
/// stand-ins.
namespace distopt {

/// Rewrites each reshape and window that has a promise by what is proved of it.
/// A reshape that keeps its dynamic dims in order becomes one op, and any other
/// goes by way of one dim. A window that spans its input is dropped, and so is
/// a promise that is proved. `equalities` are pairs of scalar integers that are
/// known to be equal.
void applyPromises(
    mlir::func::FuncOp function,
    llvm::ArrayRef<std::pair<mlir::Value, mlir::Value>> equalities = {});

/// Drops the promises without which each size is still known, and refuses those
/// that contradict what the ops do. The others stay in the program.
mlir::LogicalResult dropNeedlessPromises(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_PROMISES_H
