#ifndef DISTOPT_RUNTIME_CHECKPOINT_CHECKPOINT_H
#define DISTOPT_RUNTIME_CHECKPOINT_CHECKPOINT_H

#include "distopt/Runtime/Checkpoint/Finiteness.h"
#include "distopt/Runtime/Session/Session.h"

/// A checkpoint is a folder with a safetensors file for each rank, and an index
/// that says where each shard belongs. `docs/checkpoints.md` has the format.
namespace distopt {

struct SaveOptions {
  /// Whether to replace a checkpoint even if that loses something: another
  /// run, a later step, finite weights, an optimizer's state or an attachment.
  bool overwrite = false;
  /// Bytes of the host's own. The first process's bytes are saved.
  std::string_view attachment;
  /// What an export is to write. If it is empty, the description of the
  /// checkpoint that the session loaded is kept.
  std::string_view exportJson;
  /// Whether the first process holds the folder's `CheckpointLock` already.
  bool isLocked = false;
  /// The save calls this in every process before the commit, and may throw to
  /// prevent it.
  std::function<void(const NonFiniteTensors &)> inspect;
};

/// Saves the weights, all state, the optimizer's settings and the progress. The
/// ranks write at once, and one rename then commits, so whatever happens the
/// folder holds the earlier checkpoint or the new one. A failure leaves the
/// session usable.
void saveCheckpoint(Session &session, const Path &folder,
                    const SaveOptions &options = {});

/// Fails if the folder cannot be written, or has an index that is not a
/// checkpoint's.
void requireCheckpointable(const Path &folder);
/// Fails if saving the session would lose another run's checkpoint, a later
/// one of this run, an optimizer's state or an attachment, or if it would
/// replace training on data by training on a generated batch.
void requireReplaceable(const Session &session, const Path &folder,
                        bool withAttachment = false);
bool hasCheckpoint(const Path &folder);

struct LoadOptions {
  /// Whether to start a new run from the weights and buffers.
  bool weightsOnly = false;
  /// The session keeps the moments of weights that it does not train in host
  /// memory, and saves them again, unless this is set.
  bool dropsFrozenMoments = false;
};

/// Loads a checkpoint that was saved under any plan. If it is damaged or does
/// not fit the program, nothing changes.
void loadCheckpoint(Session &session, const Path &folder,
                    LoadOptions options = {});

struct CheckpointDescription {
  /// The step, the rows, the tag, and each tensor's role, type and shape.
  std::string json;
  std::string attachment;
};

CheckpointDescription describeCheckpoint(const Path &folder);

/// Joins a checkpoint's weights into one file, as Hugging Face's loaders take
/// it. `target` is that file, or a folder for it.
void exportCheckpoint(const Path &folder, const Path &target);

} // namespace distopt

#endif // DISTOPT_RUNTIME_CHECKPOINT_CHECKPOINT_H
