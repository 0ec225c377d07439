#ifndef DISTOPT_PASSES_TRAINING_WRITES_H
#define DISTOPT_PASSES_TRAINING_WRITES_H

#include "distopt/Dist/Annotations.h"

#include "llvm/ADT/MapVector.h"

namespace distopt {

/// For each argument that a result updates, the terminator's operand that is
/// its next value.
using Writes = llvm::MapVector<mlir::BlockArgument, mlir::OpOperand *>;

inline Writes findWrites(mlir::func::FuncOp function) {
  Writes writes;
  for (mlir::OpOperand &next : function.front().back().getOpOperands())
    if (std::optional<int64_t> argument =
            dist::TensorAttrs(function, next.getOperandNumber()).updates())
      writes[function.getArgument(*argument)] = &next;
  return writes;
}

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_WRITES_H
