#ifndef DISTOPT_PASSES_TOEXEC_ATTENTION_MASKING_H
#define DISTOPT_PASSES_TOEXEC_ATTENTION_MASKING_H

#include "Bounds.h"
#include "ScoreRegion.h"

namespace distopt {

/// The columns that can matter to some rows, in whole multiples of `grain`.
/// Outside of them, the mask is known to make each weight zero.
Interval visibleColumns(const ScoreRegion &region, Interval rows, int64_t grain,
                        BoundsAnalysis &bounds);

} // namespace distopt

#endif // DISTOPT_PASSES_TOEXEC_ATTENTION_MASKING_H
