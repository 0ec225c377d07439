#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_COMPARATOR_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_COMPARATOR_H

#include "Body.h"

namespace distopt {

/// The keys for which an `nn.argsort` orders `x` as a sort's comparator does.
/// That must compare one function of both sides with `LT` or `GT`, and may go
/// on to another where those are `EQ`.
Tuple keysOf(const Body &comparator, const Tuple &x);

/// Keys of the opposite order.
nn::Expr descending(nn::Expr key);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_COMPARATOR_H
