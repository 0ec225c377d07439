#ifndef DISTOPT_LIB_RUNTIME_CHECKPOINT_FROZENMOMENTS_H
#define DISTOPT_LIB_RUNTIME_CHECKPOINT_FROZENMOMENTS_H

#include "ShardFiles.h"
#include "distopt/Runtime/Session/Session.h"

namespace distopt {

/// A checkpoint's moments for the weights that a program does not train.
///
/// They stay sharded as they were saved. The shards of one saved file go into
/// one new file, and the ranks take turns to keep these files in host memory.
class FrozenMoments {
public:
  /// Reads the share of this process's ranks.
  FrozenMoments(const Session &session, const CheckpointIndex &index,
                ShardFiles &shards);

  /// Writes one rank's files for the save with this tag.
  void write(int64_t rank, const Path &folder, const std::string &tag) const;
  /// Enters all of the moments in a new index, which has its tag and weights.
  void addTo(CheckpointIndex &index) const;

private:
  /// The moments have the program's names, and their shards' files lack the
  /// tag.
  std::map<std::string, CheckpointIndex::Tensor> moments;
  /// How often each of their weights has been updated.
  std::map<std::string, int64_t> updates;
  /// The files of this process's ranks, also without the tag.
  std::map<int64_t, FileSet> files;
};

/// Finds the moments in `index` whose weights the program does not train, and
/// returns each weight by the saved name of its moment.
std::map<std::string, const TensorInfo *>
findFrozenMoments(const Manifest &manifest, const CheckpointIndex &index);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CHECKPOINT_FROZENMOMENTS_H
