#ifndef DISTOPT_LIB_RUNTIME_TENSORTABLE_H
#define DISTOPT_LIB_RUNTIME_TENSORTABLE_H

#include "distopt/Program/Manifest.h"

#include <set>
#include <unordered_map>

namespace distopt {

/// What a session knows of its tensors beside their values: their names, which
/// are copies of which, and which have no value yet. No look-up scans them all.
class TensorTable {
public:
  /// `tensors` outlives the table.
  explicit TensorTable(const std::vector<TensorInfo> &tensors);

  /// The tensor with that name or alias, which must exist.
  const TensorInfo &named(std::string_view name) const;
  /// The same, or null.
  const TensorInfo *find(std::string_view name) const;

  /// The tensor, and then its copies.
  std::vector<const TensorInfo *> withCopies(const TensorInfo &tensor) const;
  void noteWritten(const std::vector<const TensorInfo *> &written);
  void noteStep() { ++steps; }
  /// It grows whenever the tensor's value may have changed.
  int64_t versionOf(const TensorInfo &tensor) const {
    return writes[&tensor - tensors.data()] + (tensor.written ? steps : 0);
  }
  bool hasValue(const TensorInfo &tensor) const {
    return !unset.contains(&tensor);
  }
  /// Whether the tensor had no value. The caller gives it one.
  bool takeIfUnset(const TensorInfo &tensor) {
    return unset.erase(&tensor) > 0;
  }
  /// In the manifest's order.
  std::vector<const TensorInfo *> unsetTensors() const {
    return {unset.begin(), unset.end()};
  }

private:
  const std::vector<TensorInfo> &tensors;
  std::unordered_map<std::string_view, const TensorInfo *> byName;
  std::unordered_map<const TensorInfo *, std::vector<const TensorInfo *>>
      copies;
  /// A copy is here only while its original is unwritten, so generating it from
  /// the original's initializer gives the two the same values.
  std::set<const TensorInfo *> unset;
  std::vector<int64_t> writes;
  int64_t steps = 0;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_TENSORTABLE_H
