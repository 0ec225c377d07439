#include "Shards.h"

#include "distopt/Support/Checksum.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>

namespace distopt {

static bool overlapsAny(const TensorShard &block,
                        const std::vector<TensorShard> &wanted) {
  return std::ranges::any_of(wanted, [&](const TensorShard &each) {
    return each.intersect(block).numElements() > 0;
  });
}

const SafetensorsFile &Shards::fileOf(const CheckpointIndex::Block &block) {
  return files.try_emplace(block.file, folder / block.file).first->second;
}

void Shards::open(const CheckpointIndex::Tensor &tensor,
                  const std::vector<TensorShard> &wanted) {
  for (const CheckpointIndex::Block &block : tensor.blocks)
    if (!files.contains(block.file) && overlapsAny(block.indices, wanted))
      fileOf(block);
}

TensorPieces Shards::piecesOf(const std::string &name,
                              const CheckpointIndex::Tensor &tensor,
                              const std::vector<TensorShard> &wanted) {
  TensorPieces values{tensor.type};
  for (const CheckpointIndex::Block &block : tensor.blocks) {
    if (!overlapsAny(block.indices, wanted))
      continue;
    const SafetensorsFile &file = fileOf(block);
    auto found = file.tensors.find(name);
    if (found == file.tensors.end() || found->second.type != tensor.type ||
        found->second.shape != block.indices.shape() ||
        checksumOf(asText(found->second.data)) != block.checksum)
      throw errorIn(file.path, "it is damaged: its block of ", inQuotes(name),
                    " is not the one that was saved");
    values.pieces.push_back({block.indices, found->second.data});
  }
  return values;
}

} // namespace distopt
