#include "ShardFiles.h"

#include "distopt/Support/Checksum.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>

namespace distopt {

static bool overlapsAny(const TensorShard &shard,
                        const std::vector<TensorShard> &wanted) {
  return std::ranges::any_of(wanted, [&](const TensorShard &each) {
    return each.intersect(shard).numElements() > 0;
  });
}

const SafetensorsFile &ShardFiles::fileOf(const CheckpointIndex::Shard &shard) {
  return files.try_emplace(shard.file, folder / shard.file).first->second;
}

void ShardFiles::open(const CheckpointIndex::Tensor &tensor,
                      const std::vector<TensorShard> &wanted) {
  for (const CheckpointIndex::Shard &shard : tensor.shards)
    if (!files.contains(shard.file) && overlapsAny(shard.indices, wanted))
      fileOf(shard);
}

HostShards ShardFiles::valuesOf(const std::string &name,
                                const CheckpointIndex::Tensor &tensor,
                                const std::vector<TensorShard> &wanted) {
  HostShards values{tensor.type};
  for (const CheckpointIndex::Shard &shard : tensor.shards) {
    if (!overlapsAny(shard.indices, wanted))
      continue;
    const SafetensorsFile &file = fileOf(shard);
    auto found = file.tensors.find(name);
    if (found == file.tensors.end() || found->second.type != tensor.type ||
        found->second.shape != shard.indices.shape() ||
        checksumOf(asText(found->second.data)) != shard.checksum)
      throw errorIn(file.path, "it is damaged: its shard of ", inQuotes(name),
                    " is not the one that was saved");
    values.shards.push_back({shard.indices, found->second.data});
  }
  return values;
}

} // namespace distopt
