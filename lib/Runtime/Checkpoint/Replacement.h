#ifndef DISTOPT_LIB_RUNTIME_CHECKPOINT_REPLACEMENT_H
#define DISTOPT_LIB_RUNTIME_CHECKPOINT_REPLACEMENT_H

#include "Index.h"
#include "distopt/Runtime/Checkpoint/Checkpoint.h"

/// The rules for when a save may replace a folder's checkpoint.
namespace distopt {

/// What a save needs to know of its session, which meanwhile may go on or end.
struct SavedRun {
  explicit SavedRun(const Session &session);

  /// It has only the mesh and the tensors.
  Manifest manifest;
  Lineage lineage;
  bool hasGeneratedBatch;
  std::shared_ptr<const FrozenMoments> frozenMoments;
};

void requireReplaceable(const SavedRun &run, const Path &folder,
                        bool withAttachment);

/// Fails if any of the run's `nonFinite` tensors is worse than in the
/// folder's checkpoint. It reads only those tensors, which are usually none.
void requireNoDivergence(const SavedRun &run, const Path &folder,
                         const NonFiniteTensors &nonFinite);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CHECKPOINT_REPLACEMENT_H
