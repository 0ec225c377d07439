#ifndef DISTOPT_LIB_RUNTIME_CHECKPOINT_INDEX_H
#define DISTOPT_LIB_RUNTIME_CHECKPOINT_INDEX_H

#include "ExportDescription.h"
#include "distopt/Program/Role.h"
#include "distopt/Sharding/TensorShard.h"
#include "distopt/Support/Files.h"
#include "distopt/TensorIO/TensorSet.h"

#include <functional>
#include <set>

namespace distopt {

/// What a checkpoint holds, and where.
struct CheckpointIndex {
  static constexpr int kFormatVersion = 2;
  static constexpr const char *kFile = kCheckpointIndexFile;

  /// A shard is in `file` under its tensor's name. The JSON calls it a block.
  struct Shard {
    std::string file;
    TensorShard indices;
    uint64_t checksum = 0;
  };

  struct Tensor {
    Role role = Role::Parameter;
    DType type = DType::F32;
    Shape shape;
    /// Each element is in exactly one shard.
    std::vector<Shard> shards;
    /// How often the optimizer has updated a weight that has moments. Format 1
    /// lacks the count.
    std::optional<int64_t> updates;
    /// The number of the optimizer's group that trains the weight.
    std::optional<int64_t> group;
  };

  /// One of the optimizer's settings.
  struct Setting {
    double value = 0;
    /// The value that the saving program starts with.
    double initial = 0;
  };

  struct Attachment {
    std::string file;
    uint64_t checksum = 0;
  };

  int64_t step = 0;
  /// The position in the data. Format 1 lacks it.
  std::optional<int64_t> rows;
  /// The tag identifies this save, and the attempt and the ancestors are those
  /// of a `Lineage`. In format 1, the index's checksum serves as both the tag
  /// and the attempt.
  std::string tag, attempt;
  std::map<std::string, int64_t> ancestors;
  std::map<std::string, Setting> settings;
  /// Whether the saving job trained on a made-up batch.
  bool hasGeneratedBatch = false;
  std::optional<Attachment> attachment;
  std::optional<ExportDescription> exported;
  std::map<std::string, Tensor> tensors;

  /// Returns the names of the folder's files that the index refers to.
  std::set<std::string> files() const;

  std::string toJson() const;
  /// Refuses an index that is damaged, newer, or another program's file.
  static CheckpointIndex read(const Path &folder);
  static CheckpointIndex fromJson(std::string_view text,
                                  const std::string &path);
};

/// Calls `use` with the folder's index. Another job's save removes the files of
/// the checkpoint that it replaces, so if `use` fails and the index has changed
/// in the meantime, it is called again with the new one.
void withCurrentIndex(const Path &folder,
                      const std::function<void(const CheckpointIndex &)> &use);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CHECKPOINT_INDEX_H
