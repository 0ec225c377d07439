// Saves a checkpoint in three rounds. Rank 0 claims the folder and draws a tag.
// Each rank writes its shards to a file with that tag, and reports their
// checksums. Rank 0 then writes the index, whose rename commits the save.
//
// With two replicas of the weights `a` and `b`, rank 1 writes `a` and rank 0
// writes `b`. The index says which file has each, so any plan can load them.

#include "Save.h"

#include "FrozenMoments.h"
#include "Matching.h"
#include "OptimizerRecord.h"
#include "SavedNames.h"
#include "distopt/Support/Checksum.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"
#include "lib/Runtime/Client/Replicas.h"

#include <fstream>

namespace distopt {
namespace {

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

std::string onFirstRank(Client &client,
                        const std::function<std::string()> &work) {
  return client.gather(Save::kActivity, [&](int64_t rank) {
    return rank == 0 ? work() : "";
  })[0];
}

} // namespace

Save::Save(Session &session, Path folder, const SaveOptions &options)
    : run(session), place(std::move(folder)), overwrite(options.overwrite),
      attachment(options.attachment) {
  std::vector<const TensorInfo *> tensors;
  for (const TensorInfo &tensor : run.manifest.tensors) {
    if (!isSavedAsTensor(session, tensor))
      continue;
    if (!tensor.layout.partial.empty())
      throw Error(inQuotes(tensor.name), " is stored as a partial value, which "
                                         "a checkpoint cannot hold");
    saved[tensor.name] = &tensor;
    tensors.push_back(&session.tensor(tensor.name));
    index.tensors[tensor.name] = {tensor.role, tensor.type,
                                  tensor.layout.shape()};
  }
  // This meeting comes first, so that a process that strays hears what the
  // others do.
  index.tag =
      onFirstRank(session.client(), [&] { return prepare(session, options); });
  if (session.lineage.attempt.empty())
    run.lineage.attempt = session.lineage.attempt = index.tag;
  session.initialize(tensors);
  recordOptimizer(session, index);
  if (run.frozenMoments)
    run.frozenMoments->addTo(index);
  index.step = session.stepsDone;
  index.rows = session.rowsDone;
  index.attempt = run.lineage.attempt;
  index.ancestors = run.lineage.ancestors;
  index.hasGeneratedBatch = run.hasGeneratedBatch;
}

std::string Save::prepare(const Session &session, const SaveOptions &options) {
  if (std::string_view json = options.exportJson.empty()
                                  ? run.lineage.exportJson
                                  : options.exportJson;
      !json.empty())
    index.exported = resolveExport(json, session.manifest(), index);
  requireCheckpointable(place);
  if (!options.isLocked)
    lock.emplace(place);
  // A save that is refused anyway must not fence off another.
  requireNoLoss();
  return pending.emplace(place).tag();
}

void Save::requireNoLoss() const {
  if (!overwrite)
    requireReplaceable(run, place, !attachment.empty());
}

std::map<std::string, TensorShard> Save::shareOf(int64_t rank) const {
  std::map<std::string, TensorShard> share;
  for (size_t turn = 0; const auto &[name, tensor] : saved) {
    ++turn;
    if (run.manifest.bytesOf(*tensor, rank) == 0)
      continue;
    std::vector<int64_t> holders =
        Replicas(run.manifest, *tensor).groupOf(rank);
    const Mesh &mesh = run.manifest.meshOf(*tensor);
    if (holders[turn % holders.size()] == rank)
      share[name] =
          TensorShard::of(tensor->layout, mesh, mesh.coordinatesOf(rank));
  }
  return share;
}

std::string Save::write(int64_t rank, const Source &source) const {
  if (run.frozenMoments)
    run.frozenMoments->write(rank, place, index.tag);
  TensorViews views;
  for (const auto &[name, shard] : shareOf(rank))
    views[name] = {saved.at(name)->type, shard.shape()};
  if (views.empty())
    return "";
  SafetensorsHeader header(views);
  AtomicFile file(place / shardName(rank, index.tag));
  file.append(header.bytes);
  std::map<std::string, std::string> lines;
  for (const std::string &name : header.order) {
    std::string_view bytes = source(name);
    lines[name] = concat(
        checksumOf(bytes), " ",
        static_cast<int>(finitenessOf(saved.at(name)->type, bytes)), "\n");
    file.append(bytes);
  }
  file.commitDurably();
  std::string receipt;
  for (const auto &[name, line] : lines)
    receipt += line;
  return receipt;
}

NonFiniteTensors Save::listShards(const std::vector<std::string> &receipts) {
  NonFiniteTensors nonFinite;
  for (int64_t rank = 0; rank < std::ssize(receipts); ++rank) {
    std::istringstream receipt(receipts[rank]);
    for (const auto &[name, indices] : shareOf(rank)) {
      CheckpointIndex::Shard shard{shardName(rank, index.tag), indices};
      int level = 0;
      receipt >> shard.checksum >> level;
      index.tensors[name].shards.push_back(std::move(shard));
      if (auto own = static_cast<Finiteness>(level); own != Finiteness::Finite)
        nonFinite[name] = std::max(nonFinite[name], own);
    }
  }
  return nonFinite;
}

void Save::commit(const NonFiniteTensors &nonFinite) {
  requireClaim();
  for (const std::string &name : index.files())
    if (!std::ifstream(place / name))
      throw errorIn(place, "rank 0 does not see the file ", name,
                    "; all ranks must save to one folder of a shared file "
                    "system");
  // Where locks fail, another job may have committed just before the claim.
  requireNoLoss();
  if (!overwrite)
    requireNoDivergence(run, place, nonFinite);
  if (!attachment.empty()) {
    index.attachment = {attachmentFileName(index.tag), checksumOf(attachment)};
    writeDurably(place / index.attachment->file, attachment);
  }
  pending->commit(index.toJson());
  // When the save returns in any process, the folder must be free.
  release();
}

void Save::requireClaim() const {
  if (pending)
    pending->requireClaim();
}

void Save::release() {
  pending.reset();
  lock.reset();
}

void saveCheckpoint(Session &session, const Path &folder,
                    const SaveOptions &options) {
  Save save(session, folder, options);
  auto write = [&](int64_t rank) {
    std::string bytes;
    return save.write(rank, [&](const std::string &name) -> std::string_view {
      // The last shard's copy is freed before the next is made.
      std::string().swap(bytes);
      return bytes = session.download(session.tensor(name), rank);
    });
  };
  try {
    NonFiniteTensors nonFinite =
        save.listShards(session.client().gather(Save::kActivity, write));
    if (options.inspect)
      options.inspect(nonFinite);
    onFirstRank(session.client(), [&] {
      save.commit(nonFinite);
      return "";
    });
  } catch (const Error &) {
    // A write also fails if another save has cleared its file away.
    save.requireClaim();
    throw;
  }
}

} // namespace distopt
