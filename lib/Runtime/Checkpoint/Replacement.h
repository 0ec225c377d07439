#ifndef DISTOPT_LIB_RUNTIME_CHECKPOINT_REPLACEMENT_H
#define DISTOPT_LIB_RUNTIME_CHECKPOINT_REPLACEMENT_H

#include "Index.h"
#include "distopt/Runtime/Checkpoint/Checkpoint.h"

/// One of the rules for when a save may replace a folder's checkpoint is here.
/// The others are `requireCheckpointable` and `requireReplaceable`.
namespace distopt {

/// Fails if any of the session's `nonFinite` tensors is worse than in the
/// folder's checkpoint. It reads only those tensors, which are usually none.
void requireNoDivergence(const Session &session, const Path &folder,
                         const NonFiniteTensors &nonFinite);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CHECKPOINT_REPLACEMENT_H
