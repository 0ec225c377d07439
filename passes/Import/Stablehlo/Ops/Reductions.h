#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_REDUCTIONS_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_REDUCTIONS_H

#include "passes/Import/Stablehlo/Foreign/Body.h"

namespace distopt::stablehlo {

/// Combines the elements along `dims`, which ascend, starting from the
/// scalars `initial`.
Tuple reduceBy(const Body &body, const Tuple &initial, const Tuple &x,
               const Shape &dims);

/// Combines the scalars `initial` with each element, unless that is known to
/// change nothing.
Tuple startingFrom(const Body &body, const Tuple &initial, const Tuple &x);

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_REDUCTIONS_H
