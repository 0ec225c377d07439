#ifndef DISTOPT_LIB_RUNTIME_CHECKPOINT_SHARDS_H
#define DISTOPT_LIB_RUNTIME_CHECKPOINT_SHARDS_H

#include "Index.h"
#include "distopt/TensorIO/Safetensors.h"
#include "distopt/TensorIO/TensorPieces.h"

namespace distopt {

/// The ranks' files of one checkpoint, each opened when it is first needed.
class Shards {
public:
  explicit Shards(Path folder) : folder(std::move(folder)) {}

  /// Opens the files that `piecesOf` needs, which takes no time. They then stay
  /// readable even if another job's save removes them.
  void open(const CheckpointIndex::Tensor &tensor,
            const std::vector<TensorShard> &wanted);

  /// The tensor's blocks that have a part of any of `wanted`, checked against
  /// the index. They live as long as this.
  TensorPieces piecesOf(const std::string &name,
                        const CheckpointIndex::Tensor &tensor,
                        const std::vector<TensorShard> &wanted);
  /// The same for all of its blocks.
  TensorPieces piecesOf(const std::string &name,
                        const CheckpointIndex::Tensor &tensor) {
    return piecesOf(name, tensor, {TensorShard::all(tensor.shape)});
  }

private:
  const SafetensorsFile &fileOf(const CheckpointIndex::Block &block);

  Path folder;
  std::map<std::string, SafetensorsFile> files;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CHECKPOINT_SHARDS_H
