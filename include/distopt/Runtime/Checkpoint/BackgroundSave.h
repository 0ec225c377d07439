#ifndef DISTOPT_RUNTIME_CHECKPOINT_BACKGROUNDSAVE_H
#define DISTOPT_RUNTIME_CHECKPOINT_BACKGROUNDSAVE_H

#include "distopt/Runtime/Checkpoint/Checkpoint.h"

#include <condition_variable>
#include <future>

namespace distopt {

class Save;

/// Saves a session's present state as `saveCheckpoint` does, while the session
/// goes on or ends. The save commits with no further call.
class BackgroundSave {
public:
  /// All processes call it. It makes the checks that need no values, and does
  /// not call `options.inspect`.
  BackgroundSave(Session &session, const Path &folder,
                 const SaveOptions &options = {});
  BackgroundSave(const BackgroundSave &) = delete;
  BackgroundSave &operator=(const BackgroundSave &) = delete;
  /// Waits alone, unless there has been a wait, and drops any failure.
  ~BackgroundSave();

  /// Returns when the checkpoint is committed. All processes call it, and a
  /// failure in one is thrown in all. A second wait does nothing.
  void wait();
  /// Waits with no other process taking part, and throws only the failures that
  /// this one knows of. Once its own files are written, it gives the others a
  /// limited time.
  void waitAlone();

private:
  using Receipts = std::vector<std::string>;

  /// A shard's values as they were at the start.
  struct Snapshot {
    std::shared_ptr<const void> owner;
    std::string_view bytes;
  };

  void takeSnapshots(Session &session);
  Receipts writeOwnRanks();
  /// Runs in the first process, beside the writing.
  void commitWhenWritten();
  /// Adds the other processes' receipts, as their files appear.
  Receipts withOthers(Receipts receipts);
  /// Ends the search for receipts. Without any, the save is dropped.
  void stopSearching(std::optional<Receipts> receipts);
  void meetAndCommit();
  void awaitCommitAlone();
  void finish(const std::function<void()> &waiting);

  std::shared_ptr<Client> client;
  std::unique_ptr<Save> save;
  /// For each rank of this process, by name, the shards that are yet to be
  /// written.
  std::vector<std::map<std::string, Snapshot>> snapshots;

  std::mutex mutex;
  std::condition_variable stopped;
  bool isSearching = true;
  std::optional<Receipts> toldReceipts;

  std::shared_future<Receipts> written;
  std::future<void> committed;
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_CHECKPOINT_BACKGROUNDSAVE_H
