#ifndef DISTOPT_LIB_RUNTIME_CHECKPOINT_SAVEDNAMES_H
#define DISTOPT_LIB_RUNTIME_CHECKPOINT_SAVEDNAMES_H

#include "Index.h"

namespace distopt {

/// Drops the parts that PyTorch's `checkpoint_wrapper` and `torch.compile` add
/// to a module's path. The model's `state_dict` or its loader does not have
/// them, and they may come and go between two runs of one model.
std::string withoutWrappers(std::string_view name);

/// Finds a program's tensors in a checkpoint.
class SavedNames {
public:
  /// `index` must outlive the object.
  explicit SavedNames(const CheckpointIndex &index);

  /// Returns `name` if the checkpoint has it, or else the only saved name that
  /// differs from it by wrappers alone.
  std::optional<std::string> find(const std::string &name) const;

private:
  const CheckpointIndex &index;
  std::multimap<std::string, std::string> byBareName;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CHECKPOINT_SAVEDNAMES_H
