#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_COMPARATOR_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_COMPARATOR_H

#include "passes/Import/Stablehlo/Foreign/Body.h"

namespace distopt::stablehlo {

/// Returns the keys by which `nn.argsort` orders `x` as the comparator of
/// `sort` does. The comparator must compare one function of both sides with
/// `LT` or `GT`, and may go on to another function where the two are `EQ`.
mlir::FailureOr<Tuple> keysOf(ForeignOp sort, const Tuple &x);

/// Returns keys of the opposite order.
Expr descending(Expr key);

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_COMPARATOR_H
