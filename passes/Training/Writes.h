#ifndef DISTOPT_PASSES_TRAINING_WRITES_H
#define DISTOPT_PASSES_TRAINING_WRITES_H

#include "distopt/Dist/Annotations.h"

#include "llvm/ADT/MapVector.h"

namespace distopt {

/// For each argument that a result updates, that result's number.
using Writes = llvm::MapVector<mlir::BlockArgument, unsigned>;

inline Writes findWrites(mlir::func::FuncOp function) {
  Writes writes;
  for (unsigned result = 0; result < function.getNumResults(); ++result)
    if (std::optional<int64_t> argument =
            dist::TensorAttrs(function, result).updates())
      writes[function.getArgument(*argument)] = result;
  return writes;
}

} // namespace distopt

#endif // DISTOPT_PASSES_TRAINING_WRITES_H
