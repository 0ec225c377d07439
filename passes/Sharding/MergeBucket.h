#ifndef DISTOPT_PASSES_SHARDING_MERGEBUCKET_H
#define DISTOPT_PASSES_SHARDING_MERGEBUCKET_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// Replaces `start`, whose function has local shapes, by one collective for all
/// of its tensors. Each tensor's result is unpacked where that tensor's own
/// collective was.
void mergeBucket(dist::StartOp start);

} // namespace distopt

#endif // DISTOPT_PASSES_SHARDING_MERGEBUCKET_H
