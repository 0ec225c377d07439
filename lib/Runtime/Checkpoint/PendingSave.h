#ifndef DISTOPT_LIB_RUNTIME_CHECKPOINT_PENDINGSAVE_H
#define DISTOPT_LIB_RUNTIME_CHECKPOINT_PENDINGSAVE_H

#include "distopt/Support/Files.h"

namespace distopt {

/// A save's claim to a folder, which keeps the folder consistent without any
/// lock.
///
/// The claim is the file `index.json.tmp-TAG`. A save commits by filling that
/// file and renaming it to `index.json`, so it cannot commit once the file is
/// gone. Each save makes its claim, then removes all others, and only then
/// judges the checkpoint that it replaces. Of two saves that overlap, one is
/// thus fenced off, and it does not matter whether its job is alive or killed.
/// A file whose tag has no claim, and that the index lacks, is never needed
/// again.
class PendingSave {
public:
  /// Claims the folder, and clears away what other saves have left.
  explicit PendingSave(const Path &folder);
  PendingSave(const PendingSave &) = delete;
  PendingSave &operator=(const PendingSave &) = delete;
  /// Removes the replaced checkpoint's files, or else this save's.
  ~PendingSave();

  /// The tag is in the names of all of this save's files, so that they
  /// overwrite no file of another save.
  const std::string &tag() const { return ownTag; }

  /// Fails if another save has fenced this one off.
  void requireClaim() const;
  /// Puts the index in place, durably.
  void commit(std::string_view index);

private:
  Path folder;
  std::string ownTag;
  Path claim;
  bool isCommitted = false;
};

std::string claimFileName(std::string_view tag);
/// Returns a name such as `rank-00003`.
std::string numberedStem(std::string_view kind, int64_t number);
std::string shardFileName(const std::string &stem, const std::string &tag);
std::string attachmentFileName(const std::string &tag);
std::string receiptFileName(int64_t rank, const std::string &tag);

void writeDurably(const Path &path, std::string_view contents);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CHECKPOINT_PENDINGSAVE_H
