// Saves a checkpoint in three rounds. Rank 0 claims the folder and draws a tag.
// Each rank writes its shards to a file with that tag, and reports their
// checksums. Rank 0 then writes the index, whose rename commits the save.
//
// With two replicas of the weights `a` and `b`, rank 1 writes `a` and rank 0
// writes `b`. The index says which file has each, so any plan can load them.

#include "FrozenMoments.h"
#include "Matching.h"
#include "OptimizerRecord.h"
#include "PendingSave.h"
#include "Replacement.h"
#include "SavedNames.h"
#include "distopt/Runtime/Checkpoint/CheckpointLock.h"
#include "distopt/Support/Checksum.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"
#include "lib/Runtime/Client/Replicas.h"

#include <fstream>

namespace distopt {
namespace {

/// The tensors of a checkpoint, by name.
using Saved = std::map<std::string, const TensorInfo *>;

Saved savedTensors(const Session &session) {
  Saved saved;
  for (const TensorInfo &tensor : session.manifest().tensors) {
    if (!isSavedAsTensor(session, tensor))
      continue;
    if (!tensor.layout.partial.empty())
      throw Error(inQuotes(tensor.name), " is stored as a partial value, which "
                                         "a checkpoint cannot hold");
    saved[tensor.name] = &tensor;
  }
  return saved;
}

/// Returns the shards that a rank writes. Replicas take turns, so that all are
/// busy.
std::map<std::string, TensorShard> shareOf(const Manifest &manifest,
                                           const Saved &saved, int64_t rank) {
  std::map<std::string, TensorShard> share;
  for (size_t turn = 0; const auto &[name, tensor] : saved) {
    ++turn;
    if (manifest.bytesOf(*tensor, rank) == 0)
      continue;
    std::vector<int64_t> holders = Replicas(manifest, *tensor).groupOf(rank);
    const Mesh &mesh = manifest.meshOf(*tensor);
    if (holders[turn % holders.size()] == rank)
      share[name] =
          TensorShard::of(tensor->layout, mesh, mesh.coordinatesOf(rank));
  }
  return share;
}

std::string shardName(int64_t rank, const std::string &tag) {
  return shardFileName(numberedStem("rank", rank), tag);
}

/// Reads a host's description, and makes it name tensors as the index does.
ExportDescription resolveExport(std::string_view json, const Manifest &manifest,
                                const CheckpointIndex &index) {
  ExportDescription description =
      ExportDescription::fromJson(parseJson(json, "the export's description"));
  SavedNames names(index);
  for (auto &[exported, source] : description.tensors) {
    std::optional<std::string> saved = names.find(source);
    if (const TensorInfo *tied = saved ? nullptr : manifest.findTensor(source))
      saved = names.find(tied->name);
    if (!saved)
      throw Error("the export's description names ", inQuotes(source),
                  ", which the checkpoint would not hold");
    source = *saved;
  }
  return description;
}

/// One save. Every process runs it, and the first rank looks after the folder.
class Saver {
public:
  Saver(Session &session, const Path &folder, const SaveOptions &options)
      : session(session), folder(folder), options(options),
        saved(savedTensors(session)) {}

  void run() {
    std::vector<const TensorInfo *> tensors;
    for (const auto &[name, tensor] : saved) {
      tensors.push_back(tensor);
      index.tensors[name] = {tensor->role, tensor->type,
                             tensor->layout.shape()};
    }
    // This meeting comes first, so that a process that strays hears what the
    // others do.
    index.tag = onFirstRank([&] { return prepare(); });
    if (session.lineage.attempt.empty())
      session.lineage.attempt = index.tag;
    session.initialize(tensors);
    recordOptimizer(session, index);
    if (session.frozenMoments)
      session.frozenMoments->addTo(index);
    try {
      std::vector<std::string> receipts = session.client().gather(
          kActivity, [&](int64_t rank) { return writeShard(rank); });
      NonFiniteTensors nonFinite = listShards(receipts);
      if (options.inspect)
        options.inspect(nonFinite);
      onFirstRank([&] {
        commit(nonFinite);
        return "";
      });
    } catch (const Error &) {
      // A write also fails if another save has cleared its file away.
      if (pending)
        pending->requireClaim();
      throw;
    }
  }

private:
  static constexpr std::string_view kActivity = "saving a checkpoint";

  std::string onFirstRank(const std::function<std::string()> &work) {
    return session.client().gather(
        kActivity, [&](int64_t rank) { return rank == 0 ? work() : ""; })[0];
  }

  /// Takes the folder and makes room. Returns the new save's tag.
  std::string prepare() {
    if (std::string_view json = options.exportJson.empty()
                                    ? session.lineage.exportJson
                                    : options.exportJson;
        !json.empty())
      index.exported = resolveExport(json, session.manifest(), index);
    requireCheckpointable(folder);
    if (!options.isLocked)
      lock.emplace(folder);
    // A save that is refused anyway must not fence off another.
    requireNoLoss();
    return pending.emplace(folder).tag();
  }

  void requireNoLoss() const {
    if (!options.overwrite)
      requireReplaceable(session, folder, !options.attachment.empty());
  }

  /// Returns a receipt: each shard's checksum and finiteness, in the order of
  /// their names.
  std::string writeShard(int64_t rank) {
    if (session.frozenMoments)
      session.frozenMoments->write(rank, folder, index.tag);
    TensorViews views;
    for (const auto &[name, shard] : shareOf(session.manifest(), saved, rank))
      views[name] = {saved.at(name)->type, shard.shape()};
    if (views.empty())
      return "";
    SafetensorsHeader header(views);
    AtomicFile file(folder / shardName(rank, index.tag));
    file.append(header.bytes);
    std::map<std::string, std::string> lines;
    for (const std::string &name : header.order) {
      const TensorInfo &tensor = *saved.at(name);
      std::string bytes = session.download(tensor, rank);
      lines[name] =
          concat(checksumOf(bytes), " ",
                 static_cast<int>(finitenessOf(tensor.type, bytes)), "\n");
      file.append(bytes);
    }
    file.commitDurably();
    std::string receipt;
    for (const auto &[name, line] : lines)
      receipt += line;
    return receipt;
  }

  /// Enters the ranks' shards in the index, and returns what their receipts say
  /// is not finite.
  NonFiniteTensors listShards(const std::vector<std::string> &receipts) {
    NonFiniteTensors nonFinite;
    for (int64_t rank = 0; rank < std::ssize(receipts); ++rank) {
      std::istringstream receipt(receipts[rank]);
      for (const auto &[name, indices] :
           shareOf(session.manifest(), saved, rank)) {
        CheckpointIndex::Shard shard{shardName(rank, index.tag), indices};
        int level = 0;
        receipt >> shard.checksum >> level;
        index.tensors[name].shards.push_back(std::move(shard));
        if (auto own = static_cast<Finiteness>(level);
            own != Finiteness::Finite)
          nonFinite[name] = std::max(nonFinite[name], own);
      }
    }
    return nonFinite;
  }

  void commit(const NonFiniteTensors &nonFinite) {
    pending->requireClaim();
    for (const std::string &name : index.files())
      if (!std::ifstream(folder / name))
        throw errorIn(folder, "rank 0 does not see the file ", name,
                      "; all ranks must save to one folder of a shared file "
                      "system");
    // Where locks fail, another job may have committed just before the claim.
    requireNoLoss();
    if (!options.overwrite)
      requireNoDivergence(session, folder, nonFinite);
    if (!options.attachment.empty()) {
      index.attachment = {attachmentFileName(index.tag),
                          checksumOf(options.attachment)};
      writeDurably(folder / index.attachment->file, options.attachment);
    }
    index.step = session.stepsDone;
    index.rows = session.rowsDone;
    index.attempt = session.lineage.attempt;
    index.ancestors = session.lineage.ancestors;
    index.hasGeneratedBatch = session.waivesChecks;
    pending->commit(index.toJson());
    // When the save returns in any process, the folder must be free.
    pending.reset();
    lock.reset();
  }

  Session &session;
  const Path &folder;
  const SaveOptions &options;
  Saved saved;
  CheckpointIndex index;
  std::optional<CheckpointLock> lock;
  std::optional<PendingSave> pending;
};

} // namespace

void saveCheckpoint(Session &session, const Path &folder,
                    const SaveOptions &options) {
  Saver(session, folder, options).run();
}

} // namespace distopt
