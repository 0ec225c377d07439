#ifndef DISTOPT_PASSES_IMPORT_FORMULAS_EXPANDFORMULAS_H
#define DISTOPT_PASSES_IMPORT_FORMULAS_EXPANDFORMULAS_H

#include "distopt/NN/NN.h"

namespace distopt {

/// Decomposes every op that has the trait `nn::Formula`. Dynamic dims must have
/// placeholder sizes.
mlir::LogicalResult expandFormulas(mlir::ModuleOp module);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_FORMULAS_EXPANDFORMULAS_H
