#include "distopt/Runtime/Session/PublishedNames.h"

#include <algorithm>
#include <array>
#include <set>

namespace distopt {

/// Rotary tables, positions and causal masks follow from a model's settings. A
/// program does not know its model's class, so their names must tell.
static bool isOldBuffer(std::string_view name) {
  constexpr std::array<std::string_view, 9> kEndings{
      ".inv_freq",       ".cos_cached",  ".sin_cached",
      ".position_ids",   ".masked_bias", ".causal_mask",
      ".token_type_ids", ".attn.bias",   ".attention.bias"};
  return std::ranges::any_of(kEndings, [&](std::string_view ending) {
    return name.ends_with(ending);
  });
}

TensorViews withProgramNames(const Manifest &manifest,
                             const TensorViews &tensors) {
  std::set<std::string> known;
  std::multimap<std::string, std::string> byUnprefixedName;
  for (const TensorInfo &tensor : manifest.tensors) {
    std::vector<std::string> names = tensor.aliases;
    names.push_back(tensor.name);
    known.insert(names.begin(), names.end());
    if (tensor.role != Role::Parameter && tensor.role != Role::Frozen)
      continue;
    for (const std::string &name : names)
      if (size_t dot = name.find('.');
          dot != name.npos && !tensors.contains(name))
        byUnprefixedName.emplace(name.substr(dot + 1), name);
  }
  TensorViews renamed;
  for (const auto &[name, values] : tensors)
    if (!known.contains(name) && byUnprefixedName.count(name) == 1)
      renamed[byUnprefixedName.find(name)->second] = values;
    else if (known.contains(name) || !isOldBuffer(name))
      renamed[name] = values;
  return renamed;
}

} // namespace distopt
