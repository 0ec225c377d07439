#ifndef DISTOPT_LIB_RUNTIME_CLIENT_TENSORTABLE_H
#define DISTOPT_LIB_RUNTIME_CLIENT_TENSORTABLE_H

#include "distopt/Program/Manifest.h"

#include <unordered_map>

namespace distopt {

/// Finds a program's tensors by name, and the copies of each, without a scan.
class TensorTable {
public:
  /// `tensors` must outlive the table. Refuses a copy without a fit original.
  explicit TensorTable(const std::vector<TensorInfo> &tensors);

  /// Returns the tensor with that name or alias, and throws if there is none.
  const TensorInfo &named(std::string_view name) const;
  /// Returns the tensor with that name or alias, or null.
  const TensorInfo *find(std::string_view name) const;
  /// Returns the tensor, and then its copies in other types.
  std::vector<const TensorInfo *> withCopies(const TensorInfo &tensor) const;

private:
  const std::vector<TensorInfo> &tensors;
  std::unordered_map<std::string_view, const TensorInfo *> byName;
  std::unordered_map<const TensorInfo *, std::vector<const TensorInfo *>>
      copies;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CLIENT_TENSORTABLE_H
