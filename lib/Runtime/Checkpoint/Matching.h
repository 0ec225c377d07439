#ifndef DISTOPT_LIB_RUNTIME_CHECKPOINT_MATCHING_H
#define DISTOPT_LIB_RUNTIME_CHECKPOINT_MATCHING_H

#include "Index.h"
#include "distopt/Runtime/Session/Session.h"

namespace distopt {

/// Returns whether a checkpoint holds the tensor as it is.
bool isSavedAsTensor(const Session &session, const TensorInfo &tensor);

/// What a load does with each of a program's tensors.
struct Matching {
  /// The tensors to load, with their names in the checkpoint. Each original is
  /// before its copies.
  std::vector<std::pair<const TensorInfo *, std::string>> loaded;
  /// The state that the checkpoint lacks, and that starts anew.
  std::vector<const TensorInfo *> fresh;

  /// Refuses a checkpoint of another model, or of another kind of optimizer.
  /// Which of the parameters are trained may differ.
  static Matching of(const Session &session, const CheckpointIndex &index,
                     bool weightsOnly);
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CHECKPOINT_MATCHING_H
