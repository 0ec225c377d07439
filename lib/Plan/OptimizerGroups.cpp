#include "distopt/Plan/OptimizerGroups.h"

#include "distopt/Plan/Pattern.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <map>

namespace distopt {

OptimizerGroups::OptimizerGroups(
    const OptimizerConfig &config,
    const std::vector<std::vector<std::string>> &names)
    : numbers(names.size()) {
  std::multimap<std::string, size_t> byPath;
  for (size_t parameter = 0; parameter < names.size(); ++parameter)
    for (const std::string &name : names[parameter])
      for (std::string_view path = name; !path.empty(); path = parentOf(path))
        byPath.emplace(path, parameter);

  auto assign = [&](const std::string &pattern, size_t group) {
    // Python lists every parameter by its name, which spares the scan.
    auto [each, end] = byPath.equal_range(pattern);
    if (each == end)
      std::tie(each, end) = std::pair(byPath.begin(), byPath.end());
    bool matched = false;
    for (; each != end; ++each) {
      if (!matches(pattern, each->first))
        continue;
      matched = true;
      std::optional<size_t> &number = numbers[each->second];
      number = number.value_or(group);
      if (number != group && mistake.empty())
        mistake =
            concat("the parameter ", inQuotes(names[each->second].front()),
                   " is in two of the optimizer's groups");
    }
    if (matched || !mistake.empty())
      return;
    std::vector<std::string> paths;
    for (const auto &[path, parameter] : byPath)
      paths.push_back(path);
    mistake = concat("the optimizer's ", inQuotes(pattern),
                     " matches no parameter", suggestPattern(pattern, paths));
  };
  for (size_t group = 0; group < config.groups.size(); ++group)
    if (const auto &patterns = config.groups[group].params)
      for (const std::string &pattern : *patterns)
        assign(pattern, group);
  for (size_t group = 0; group < config.groups.size(); ++group)
    if (!config.groups[group].params)
      for (std::optional<size_t> &number : numbers)
        number = number.value_or(group);
}

} // namespace distopt
