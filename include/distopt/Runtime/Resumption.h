#ifndef DISTOPT_RUNTIME_RESUMPTION_H
#define DISTOPT_RUNTIME_RESUMPTION_H

#include "distopt/Runtime/Checkpoint.h"

/// Loads and saves for a host that has no optimizer of its own. As in PyTorch,
/// a layer that is frozen keeps its moments until it is trained again. The
/// program has no place for them, so the host carries them from its load to
/// each of its saves.
namespace distopt {

class FrozenMoments;

/// Does a full `loadCheckpoint`, and returns the moments that it passed over.
std::shared_ptr<const FrozenMoments> resumeCheckpoint(Session &session,
                                                      const Path &folder);

/// Saves `frozen` along with the session, unless it is null.
void saveCheckpoint(Session &session, const Path &folder,
                    const SaveOptions &options, const FrozenMoments *frozen);

} // namespace distopt

#endif // DISTOPT_RUNTIME_RESUMPTION_H
