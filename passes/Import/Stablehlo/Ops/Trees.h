#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_TREES_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_TREES_H

#include "passes/Import/Stablehlo/Foreign/Tuple.h"

namespace distopt::stablehlo {

/// An associative function, which is applied at each position.
using Combine = llvm::function_ref<Tuple(const Tuple &, const Tuple &)>;

/// Combines all elements along `dims`, which ascend and are not empty dims.
Tuple fold(Tuple x, llvm::ArrayRef<int64_t> dims, Combine combine);
/// Combines each element with all before it, or with all after it.
Tuple scan(const Tuple &x, int64_t dim, bool backward, Combine combine);

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_TREES_H
