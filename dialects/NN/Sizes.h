#ifndef DISTOPT_DIALECTS_NN_SIZES_H
#define DISTOPT_DIALECTS_NN_SIZES_H

#include "mlir/IR/Value.h"

namespace distopt::nn {

/// A dim that has a placeholder size counts as dynamic.
bool hasDynamicDim(mlir::Value tensor);

} // namespace distopt::nn

#endif // DISTOPT_DIALECTS_NN_SIZES_H
