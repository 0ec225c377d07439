#ifndef DISTOPT_RUNTIME_CHECKPOINT_CHECKPOINTLOCK_H
#define DISTOPT_RUNTIME_CHECKPOINT_CHECKPOINTLOCK_H

#include "distopt/Support/Files.h"
#include "distopt/Support/OwningProcess.h"

namespace distopt {

/// Keeps other jobs from saving to a folder while it lives.
///
/// It is a POSIX record lock on a file in the folder. Such a lock works over
/// NFS, ends with its process however that ends, and does not pass to a forked
/// child, as one of `flock` would.
class CheckpointLock {
public:
  static constexpr const char *kFile = ".lock";

  /// Creates the folder if need be. Fails at once if another job has the lock.
  explicit CheckpointLock(const Path &folder);
  CheckpointLock(const CheckpointLock &) = delete;
  CheckpointLock &operator=(const CheckpointLock &) = delete;
  /// Removes the file, and the folder if this created it and it is empty.
  ~CheckpointLock();

private:
  /// Returns false if the last holder has removed the file in the meantime.
  bool acquire(const Path &shown);

  OwningProcess owner;
  Path folder;
  bool createdFolder = false;
  int descriptor = -1;
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_CHECKPOINT_CHECKPOINTLOCK_H
