#ifndef DISTOPT_LIB_RUNTIME_CHECKPOINT_SAVE_H
#define DISTOPT_LIB_RUNTIME_CHECKPOINT_SAVE_H

#include "PendingSave.h"
#include "Replacement.h"
#include "distopt/Runtime/Checkpoint/CheckpointLock.h"

namespace distopt {

/// The parts of one save. Every process has one, and the first rank's looks
/// after the folder. Only the constructor uses the session and its ranks, so
/// any thread can do the rest.
class Save {
public:
  static constexpr std::string_view kActivity = "saving a checkpoint";

  /// Claims the folder, and notes the run's progress. All processes call it.
  Save(Session &session, Path folder, const SaveOptions &options);

  const Path &folder() const { return place; }
  const std::string &tag() const { return index.tag; }

  /// Returns the shards that a rank writes, by their tensors' names. Replicas
  /// take turns, so that all are busy.
  std::map<std::string, TensorShard> shareOf(int64_t rank) const;

  /// Gives the bytes of a rank's shard, which must last until the next call.
  using Source = std::function<std::string_view(const std::string &name)>;
  /// Writes a rank's files, and returns a receipt: each shard's checksum and
  /// finiteness, in the order of their names.
  std::string write(int64_t rank, const Source &source) const;

  /// Enters the ranks' shards in the index, and returns what their receipts say
  /// is not finite.
  NonFiniteTensors listShards(const std::vector<std::string> &receipts);
  /// Puts the index in place and frees the folder. The first process calls it.
  void commit(const NonFiniteTensors &nonFinite);

  /// Fails in the first process if another save has fenced this one off.
  void requireClaim() const;
  /// Frees the folder, and removes this save's files unless it has committed.
  void release();

private:
  /// Takes the folder and makes room. Returns the new save's tag.
  std::string prepare(const Session &session, const SaveOptions &options);
  void requireNoLoss() const;

  SavedRun run;
  Path place;
  bool overwrite;
  std::string attachment;
  /// The tensors of the checkpoint, by name.
  std::map<std::string, const TensorInfo *> saved;
  CheckpointIndex index;
  std::optional<CheckpointLock> lock;
  std::optional<PendingSave> pending;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CHECKPOINT_SAVE_H
