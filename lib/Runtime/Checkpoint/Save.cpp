#include "../Replicas.h"
#include "Index.h"
#include "distopt/Runtime/Checkpoint.h"
#include "distopt/Runtime/TensorNames.h"
#include "distopt/Support/Checksum.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <cstring>
#include <fstream>
#include <iomanip>
#include <random>
#include <regex>
#include <set>
#include <unistd.h>

namespace fs = std::filesystem;

namespace distopt {
namespace {

/// The tensors of a checkpoint, by name.
using Saved = std::map<std::string, const TensorInfo *>;

Saved savedTensors(const Session &session) {
  Saved saved;
  for (const TensorInfo &tensor : session.manifest().tensors) {
    if (!isKept(tensor.role) || session.isRoundedCopy(tensor))
      continue;
    if (!tensor.layout.partial.empty())
      throw Error(inQuotes(tensor.name), " is stored as a partial value, which "
                                         "a checkpoint cannot hold");
    saved[tensor.name] = &tensor;
  }
  return saved;
}

/// The blocks that a rank writes. Replicas take turns, so that all are busy.
std::map<std::string, TensorBlock> shareOf(const Manifest &manifest,
                                           const Saved &saved, int64_t rank) {
  std::map<std::string, TensorBlock> share;
  for (size_t turn = 0; const auto &[name, tensor] : saved) {
    ++turn;
    if (manifest.bytesOf(*tensor, rank) == 0)
      continue;
    std::vector<int64_t> holders = Replicas(manifest, *tensor).groupOf(rank);
    const Mesh &mesh = manifest.meshOf(*tensor);
    if (holders[turn % holders.size()] == rank)
      share[name] =
          TensorBlock::of(tensor->layout, mesh, mesh.coordinatesOf(rank));
  }
  return share;
}

/// Each save has a tag of its own, so it overwrites no file of an earlier one.
std::string shardName(int64_t rank, const std::string &tag) {
  return concat("rank-", std::setw(5), std::setfill('0'), rank, ".", tag,
                ".safetensors");
}

/// Removes what saves have left in the folder, except for the files of its
/// checkpoint. Nothing depends on it, so it does not fail.
void sweep(const Path &folder, const CheckpointIndex &current) {
  static const std::regex kOwnFile(
      R"(rank-\d+\.[0-9a-f]+\.safetensors(\.tmp-\w+)?|index\.json\.tmp-\w+)");
  std::set<std::string> inUse;
  for (const auto &[name, tensor] : current.tensors)
    for (const CheckpointIndex::Block &block : tensor.blocks)
      inUse.insert(block.file);
  std::error_code ignored;
  for (const fs::directory_entry &entry :
       fs::directory_iterator(folder, ignored))
    if (std::string name = entry.path().filename();
        std::regex_match(name, kOwnFile) && !inUse.contains(name))
      fs::remove(entry, ignored);
}

CheckpointIndex indexIn(const Path &folder) {
  return hasCheckpoint(folder) ? CheckpointIndex::read(folder)
                               : CheckpointIndex();
}

/// Makes room, and returns the new save's tag.
std::string prepare(const Path &folder, const Manifest &manifest) {
  requireCheckpointable(folder);
  CheckpointIndex earlier = indexIn(folder);
  auto isOptimizers = [](const auto &entry) {
    return entry.first.starts_with(kStatePrefix);
  };
  if (!manifest.trains() && std::ranges::any_of(earlier.tensors, isOptimizers))
    throw errorIn(folder,
                  "it has an optimizer's state, which a program without an "
                  "optimizer would lose; choose another folder");
  if (std::error_code error; !fs::create_directories(folder, error) && error)
    throw errorIn(folder, "cannot write: ", error.message());
  sweep(folder, earlier);
  std::random_device random;
  return concat(std::hex, random(), random());
}

/// Returns the checksums of the blocks, in the order of their names.
std::string writeShard(Session &session, const Saved &saved, int64_t rank,
                       const Path &path) {
  TensorViews views;
  for (const auto &[name, block] : shareOf(session.manifest(), saved, rank))
    views[name] = {saved.at(name)->type, block.shape()};
  if (views.empty())
    return "";
  SafetensorsHeader header(views);
  StagedFile file(path);
  file.append(header.bytes);
  std::map<std::string, uint64_t> checksums;
  for (const std::string &name : header.order) {
    std::string bytes = session.download(*saved.at(name), rank);
    checksums[name] = checksumOf(bytes);
    file.append(bytes);
  }
  file.commitDurably();
  std::string list;
  for (const auto &[name, checksum] : checksums)
    list += concat(checksum, " ");
  return list;
}

void commit(const Session &session, const Saved &saved, const Path &folder,
            const std::string &tag, const std::vector<std::string> &checksums) {
  CheckpointIndex index{session.stepsDone};
  for (const auto &[name, tensor] : saved)
    index.tensors[name] = {tensor->role, tensor->type, tensor->layout.shape()};
  for (int64_t rank = 0; rank < std::ssize(checksums); ++rank) {
    std::istringstream list(checksums[rank]);
    for (const auto &[name, indices] : shareOf(session.manifest(), saved, rank))
      list >> index.tensors[name]
                  .blocks.emplace_back(shardName(rank, tag), indices)
                  .checksum;
    if (!checksums[rank].empty() &&
        !std::ifstream(folder / shardName(rank, tag)))
      throw errorIn(
          folder, "rank 0 does not see the file of rank ", rank,
          "; all ranks must save to one folder of a shared file system");
  }
  StagedFile file(folder / CheckpointIndex::kFile);
  file.append(index.toJson());
  file.commitDurably();
  sweep(folder, index);
}

} // namespace

bool hasCheckpoint(const Path &folder) {
  std::error_code ignored;
  return fs::exists(folder / CheckpointIndex::kFile, ignored);
}

void requireCheckpointable(const Path &folder) {
  if (folder.empty())
    throw Error("a checkpoint needs the name of a folder");
  std::error_code ignored;
  Path existing = fs::absolute(folder);
  while (!fs::exists(existing, ignored) && existing.has_relative_path())
    existing = existing.parent_path();
  if (!fs::is_directory(existing, ignored))
    throw errorIn(folder, "cannot write: ", existing.string(),
                  " is not a folder");
  if (access(existing.c_str(), W_OK) != 0)
    throw errorIn(folder, "cannot write: ", std::strerror(errno));
  try {
    indexIn(folder);
  } catch (const Error &error) {
    throw Error(
        error.what(),
        "\nnote: it is not replaced; remove it or choose another folder");
  }
}

void saveCheckpoint(Session &session, const Path &folder) {
  constexpr std::string_view kActivity = "saving a checkpoint";
  Saved saved = savedTensors(session);
  std::vector<const TensorInfo *> tensors;
  for (const auto &[name, tensor] : saved)
    tensors.push_back(tensor);
  session.initialize(tensors);

  auto onFirstRank = [&](const std::function<std::string()> &work) {
    return session.gather(
        kActivity, [&](int64_t rank) { return rank == 0 ? work() : ""; })[0];
  };
  std::string tag =
      onFirstRank([&] { return prepare(folder, session.manifest()); });
  try {
    std::vector<std::string> checksums =
        session.gather(kActivity, [&](int64_t rank) {
          return writeShard(session, saved, rank,
                            folder / shardName(rank, tag));
        });
    onFirstRank([&] {
      commit(session, saved, folder, tag, checksums);
      return "";
    });
  } catch (const Error &) {
    // A full disk gets its room back.
    if (session.leads())
      sweep(folder, indexIn(folder));
    throw;
  }
}

} // namespace distopt
