#ifndef DISTOPT_PASSES_TOEXEC_KERNELS_BUCKETCOPIES_H
#define DISTOPT_PASSES_TOEXEC_KERNELS_BUCKETCOPIES_H

#include "llvm/ADT/StringRef.h"

namespace distopt::dist {

/// While a function is lowered, this attribute is true on each `exec.copy` of a
/// `dist.pack`, and false on the copy of a `dist.unpack`. Neither side of such
/// a copy changes while the other is in use, so the two may share their memory.
constexpr llvm::StringLiteral kIntoBucket = "into_bucket";

} // namespace distopt::dist

#endif // DISTOPT_PASSES_TOEXEC_KERNELS_BUCKETCOPIES_H
