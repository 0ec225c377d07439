#include "SavedNames.h"

#include "distopt/Support/Error.h"

namespace distopt {

std::string withoutWrappers(std::string_view name) {
  std::string dotted = concat(".", name);
  for (std::string_view part : {"._checkpoint_wrapped_module.", "._orig_mod."})
    for (size_t at = dotted.find(part); at != dotted.npos;
         at = dotted.find(part, at))
      dotted.erase(at, part.size() - 1);
  return dotted.substr(1);
}

SavedNames::SavedNames(const CheckpointIndex &index) : index(index) {
  for (const auto &[name, tensor] : index.tensors)
    byBareName.emplace(withoutWrappers(name), name);
}

std::optional<std::string> SavedNames::find(const std::string &name) const {
  if (index.tensors.contains(name))
    return name;
  std::string bare = withoutWrappers(name);
  if (byBareName.count(bare) != 1)
    return std::nullopt;
  return byBareName.find(bare)->second;
}

} // namespace distopt
