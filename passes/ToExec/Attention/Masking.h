#ifndef DISTOPT_PASSES_TOEXEC_ATTENTION_MASKING_H
#define DISTOPT_PASSES_TOEXEC_ATTENTION_MASKING_H

#include "Bounds.h"
#include "ScoreRegion.h"

namespace distopt {

/// Returns the columns that can matter to `rows`, rounded outward to multiples
/// of `granularity`. The mask is known to make every other column's weight
/// zero.
Interval visibleColumns(const ScoreRegion &region, Interval rows,
                        int64_t granularity, BoundsAnalysis &bounds);

} // namespace distopt

#endif // DISTOPT_PASSES_TOEXEC_ATTENTION_MASKING_H
