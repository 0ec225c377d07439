#include "FrozenMoments.h"

#include "OptimizerRecord.h"
#include "PendingSave.h"
#include "SavedNames.h"
#include "distopt/Program/TensorNames.h"

namespace distopt {

std::map<std::string, const TensorInfo *>
findFrozenMoments(const Manifest &manifest, const CheckpointIndex &index) {
  SavedNames names(index);
  std::set<std::string_view> trained = weightsWithMoments(manifest);
  std::map<std::string, const TensorInfo *> weights, moments;
  for (const TensorInfo *weight : weightsOf(manifest))
    if (std::optional<std::string> saved = names.find(weight->name);
        saved && !trained.contains(weight->name))
      weights[*saved] = weight;
  for (const auto &[name, tensor] : index.tensors)
    if (auto weight = weights.find(std::string(parameterOfState(name)));
        isMoment(name) && weight != weights.end())
      moments[name] = weight->second;
  return moments;
}

FrozenMoments::FrozenMoments(const Session &session,
                             const CheckpointIndex &index, ShardFiles &shards) {
  const Manifest &manifest = session.manifest();
  if (!manifest.trains())
    return;
  Interval ownRanks = session.client().ownRanks();
  std::map<std::string, int64_t> fileNumbers;
  std::map<int64_t, std::map<std::string, TensorViews>> views;
  for (const auto &[saved, weight] : findFrozenMoments(manifest, index)) {
    updates[weight->name] = savedUpdatesOf(
        index.tensors.at(std::string(parameterOfState(saved))), index, shards);
    const CheckpointIndex::Tensor &source = index.tensors.at(saved);
    std::string name =
        stateName(weight->name, saved.substr(saved.rfind('.') + 1));
    for (CheckpointIndex::Shard &shard : (moments[name] = source).shards) {
      int64_t number =
          fileNumbers.try_emplace(shard.file, fileNumbers.size()).first->second;
      int64_t rank = number % manifest.mesh.numRanks();
      shard.file = numberedStem("frozen", number);
      if (rank < ownRanks.offset || rank >= ownRanks.end())
        continue;
      for (const HostShards::Shard &values :
           shards.valuesOf(saved, source, {shard.indices}).shards)
        views[rank][shard.file][name] = {source.type, values.indices.shape(),
                                         values.data};
    }
  }
  // These are copies, since a save may remove the files that they come from.
  for (const auto &[rank, share] : views)
    for (const auto &[stem, tensors] : share) {
      SafetensorsHeader header(tensors);
      std::string &contents = files[rank][stem] = header.bytes;
      for (const std::string &name : header.order)
        contents += asText(tensors.at(name).data);
    }
}

void FrozenMoments::write(int64_t rank, const Path &folder,
                          const std::string &tag) const {
  if (files.contains(rank))
    for (const auto &[stem, contents] : files.at(rank))
      writeDurably(folder / shardFileName(stem, tag), contents);
}

void FrozenMoments::addTo(CheckpointIndex &index) const {
  for (const auto &[weight, count] : updates)
    index.tensors.at(weight).updates = count;
  for (const auto &[name, moment] : moments)
    for (CheckpointIndex::Shard &shard : (index.tensors[name] = moment).shards)
      shard.file = shardFileName(shard.file, index.tag);
}

} // namespace distopt
