#ifndef DISTOPT_LIB_RUNTIME_CHECKPOINT_OPTIMIZERRECORD_H
#define DISTOPT_LIB_RUNTIME_CHECKPOINT_OPTIMIZERRECORD_H

#include "ShardFiles.h"
#include "distopt/Runtime/Session/Session.h"

/// These functions handle what the index itself says of the optimizer: its
/// settings, and each weight's count of updates.
///
/// A program keeps one count for all weights, its steps less those that it
/// skipped, and a vector of how many of these each weight has missed. That
/// vector is in the program's own order, so a checkpoint holds the counts by
/// name instead. After 10 steps, a layer that is unfrozen has a count of 0, and
/// so has missed 10.
namespace distopt {

/// Returns whether the name is that of a parameter's state that is no copy of
/// the parameter.
bool isMoment(std::string_view name);

/// Returns the parameters and frozen tensors, in the order of the vector of
/// missed steps.
std::vector<const TensorInfo *> weightsOf(const Manifest &manifest);
std::set<std::string_view> weightsWithMoments(const Manifest &manifest);

/// Returns the count of updates of one of the checkpoint's weights that has
/// moments.
int64_t savedUpdatesOf(const CheckpointIndex::Tensor &weight,
                       const CheckpointIndex &index, ShardFiles &shards);

/// Adds the settings and the counts to an index that lists its tensors already.
/// All processes call it.
void recordOptimizer(Session &session, CheckpointIndex &index);

/// Returns the values that a full load gives the vector and the settings. It
/// changes nothing, and needs no other process.
std::vector<std::pair<const TensorInfo *, HostTensor>>
recallOptimizer(const Session &session, const CheckpointIndex &index,
                ShardFiles &shards);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CHECKPOINT_OPTIMIZERRECORD_H
