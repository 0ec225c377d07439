#include "TensorTable.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

namespace distopt {

TensorTable::TensorTable(const std::vector<TensorInfo> &tensors)
    : tensors(tensors) {
  for (const TensorInfo &tensor : tensors) {
    byName.try_emplace(tensor.name, &tensor);
    for (const std::string &alias : tensor.aliases)
      byName.try_emplace(alias, &tensor);
  }
  for (const TensorInfo &copy : tensors) {
    if (!copy.copyOf)
      continue;
    auto refusal = [&](std::string_view why) {
      return Error(inQuotes(copy.name), " cannot be a copy of ",
                   inQuotes(*copy.copyOf), ", which ", why);
    };
    if (!byName.contains(*copy.copyOf))
      throw refusal("is not a tensor of the program");
    const TensorInfo &original = named(*copy.copyOf);
    if (original.copyOf)
      throw refusal("is a copy itself");
    if (original.layout.shape() != copy.layout.shape())
      throw refusal("has another shape");
    copies[&original].push_back(&copy);
  }
}

const TensorInfo *TensorTable::find(std::string_view name) const {
  auto found = byName.find(name);
  return found == byName.end() ? nullptr : found->second;
}

const TensorInfo &TensorTable::named(std::string_view name) const {
  if (const TensorInfo *found = find(name))
    return *found;
  std::vector<std::string> names;
  for (const TensorInfo &tensor : tensors)
    names.push_back(tensor.name);
  throw Error("the program has no tensor ", inQuotes(name),
              suggest(name, names));
}

std::vector<const TensorInfo *>
TensorTable::withCopies(const TensorInfo &tensor) const {
  std::vector<const TensorInfo *> all{&tensor};
  if (auto found = copies.find(&tensor); found != copies.end())
    all.insert(all.end(), found->second.begin(), found->second.end());
  return all;
}

} // namespace distopt
