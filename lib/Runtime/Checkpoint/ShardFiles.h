#ifndef DISTOPT_LIB_RUNTIME_CHECKPOINT_SHARDFILES_H
#define DISTOPT_LIB_RUNTIME_CHECKPOINT_SHARDFILES_H

#include "Index.h"
#include "distopt/TensorIO/HostShards.h"
#include "distopt/TensorIO/Safetensors.h"

namespace distopt {

/// The ranks' files of one checkpoint, each opened when it is first needed.
class ShardFiles {
public:
  explicit ShardFiles(Path folder) : folder(std::move(folder)) {}

  /// Opens the files that `valuesOf` needs, which takes no time. They then stay
  /// readable even if another job's save removes them.
  void open(const CheckpointIndex::Tensor &tensor,
            const std::vector<TensorShard> &wanted);

  /// Returns the tensor's shards that have a part of any of `wanted`, checked
  /// against the index. They live as long as this object.
  HostShards valuesOf(const std::string &name,
                      const CheckpointIndex::Tensor &tensor,
                      const std::vector<TensorShard> &wanted);
  /// Returns all of the tensor's shards in the same way.
  HostShards valuesOf(const std::string &name,
                      const CheckpointIndex::Tensor &tensor) {
    return valuesOf(name, tensor, {TensorShard::all(tensor.shape)});
  }

private:
  const SafetensorsFile &fileOf(const CheckpointIndex::Shard &shard);

  Path folder;
  std::map<std::string, SafetensorsFile> files;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CHECKPOINT_SHARDFILES_H
