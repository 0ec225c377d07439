#include "PendingSave.h"

#include "Index.h"
#include "distopt/Support/Error.h"

#include <cstring>
#include <fcntl.h>
#include <iomanip>
#include <random>
#include <regex>
#include <unistd.h>

namespace fs = std::filesystem;

namespace distopt {
namespace {

std::string drawTag() {
  std::random_device random;
  return concat(std::hex, random(), random());
}

/// Returns the tags of the files that match `pattern`, by their names.
std::map<std::string, std::string> listTagged(const Path &folder,
                                              const std::regex &pattern) {
  std::map<std::string, std::string> tags;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (std::smatch match; std::regex_match(name, match, pattern))
      tags[name] = match[1];
  }
  if (error)
    throw errorIn(folder, "cannot read: ", error.message());
  return tags;
}

std::map<std::string, std::string> listClaims(const Path &folder) {
  static const std::regex kClaim(R"(index\.json\.tmp-(\w+))");
  return listTagged(folder, kClaim);
}

/// Removes the files that no save needs. Nothing depends on that, so it does
/// not fail.
void sweep(const Path &folder) try {
  static const std::regex kSaved(
      R"((?:(?:rank|frozen|receipt)-\d+|attachment)\.([0-9a-f]+))"
      R"(\.(?:safetensors|bin|txt)(?:\.tmp-\w+)?)");
  // Other jobs go on meanwhile, so the order matters: a file is younger than
  // its claim, and a claim lasts until its index is in place.
  auto files = listTagged(folder, kSaved);
  auto claims = listClaims(folder);
  std::set<std::string> used;
  if (fs::exists(folder / CheckpointIndex::kFile))
    used = CheckpointIndex::read(folder).files();
  std::error_code ignored;
  for (const auto &[name, tag] : files)
    if (!claims.contains(claimFileName(tag)) && !used.contains(name))
      fs::remove(folder / name, ignored);
} catch (const std::exception &) {
  return;
}

/// Opens a file or a folder, writes `contents` to it, and flushes it. Returns
/// the cause of a failure, or 0. A `AtomicFile` would not do: it creates its
/// file anew, and so would bring back a claim that another save has removed.
int writeAndFlush(const Path &path, int flags, std::string_view contents = {}) {
  int descriptor = open(path.c_str(), flags | O_CLOEXEC, 0666), cause = 0;
  if (descriptor < 0)
    return errno;
  while (!contents.empty() && cause == 0)
    if (ssize_t written = write(descriptor, contents.data(), contents.size());
        written >= 0)
      contents.remove_prefix(written);
    else if (errno != EINTR)
      cause = errno;
  if (cause == 0 && fsync(descriptor) != 0)
    cause = errno;
  return close(descriptor) != 0 && cause == 0 ? errno : cause;
}

void requireWritten(const Path &shown, int cause) {
  if (cause != 0)
    throw errorIn(shown, "cannot write: ", std::strerror(cause));
}

} // namespace

PendingSave::PendingSave(const Path &folder)
    : folder(folder), ownTag(drawTag()), claim(folder / claimFileName(ownTag)) {
  std::error_code error;
  fs::create_directories(folder, error);
  // Two saves that begin together may each remove the other's claim.
  constexpr int kMostTries = 100;
  for (int tries = 0; tries < kMostTries && !fs::exists(claim, error);
       ++tries) {
    requireWritten(folder, writeAndFlush(claim, O_WRONLY | O_CREAT));
    for (const auto &[name, tag] : listClaims(folder))
      if (tag != ownTag && !fs::remove(folder / name, error))
        requireWritten(folder / name, error.value());
  }
  sweep(folder);
}

PendingSave::~PendingSave() {
  std::error_code ignored;
  fs::remove(claim, ignored);
  sweep(folder);
}

void PendingSave::requireClaim() const {
  if (std::error_code error;
      !isCommitted && !fs::exists(claim, error) && !error)
    throw errorIn(folder,
                  "another job has begun to save there, so this save is "
                  "dropped\nnote: end one of the jobs, or give each its own "
                  "folder");
}

void PendingSave::commit(std::string_view index) {
  Path target = folder / CheckpointIndex::kFile;
  int cause = writeAndFlush(claim, O_WRONLY, index);
  if (cause == 0 && std::rename(claim.c_str(), target.c_str()) != 0)
    cause = errno;
  if (cause != 0)
    requireClaim();
  requireWritten(target, cause);
  isCommitted = true;
  // The new name is part of the folder. Not every file system can flush one.
  cause = writeAndFlush(folder, O_RDONLY);
  requireWritten(target, cause == EINVAL ? 0 : cause);
}

std::string claimFileName(std::string_view tag) {
  return concat(CheckpointIndex::kFile, ".tmp-", tag);
}

std::string numberedStem(std::string_view kind, int64_t number) {
  return concat(kind, "-", std::setw(5), std::setfill('0'), number);
}

std::string shardFileName(const std::string &stem, const std::string &tag) {
  return concat(stem, ".", tag, ".safetensors");
}

std::string attachmentFileName(const std::string &tag) {
  return concat("attachment.", tag, ".bin");
}

std::string receiptFileName(int64_t rank, const std::string &tag) {
  return concat(numberedStem("receipt", rank), ".", tag, ".txt");
}

void writeDurably(const Path &path, std::string_view contents) {
  AtomicFile file(path);
  file.append(contents);
  file.commitDurably();
}

} // namespace distopt
