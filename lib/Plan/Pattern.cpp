#include "distopt/Plan/Pattern.h"

#include "distopt/Support/Spelling.h"

#include <algorithm>
#include <charconv>
#include <set>

namespace distopt {

static std::vector<std::string_view> partsOf(std::string_view name) {
  std::vector<std::string_view> parts;
  for (size_t dot; (dot = name.find('.')) != std::string_view::npos;
       name.remove_prefix(dot + 1))
    parts.push_back(name.substr(0, dot));
  parts.push_back(name);
  return parts;
}

static std::optional<int64_t> asNumber(std::string_view part) {
  int64_t number = 0;
  auto [end, error] = std::from_chars(part.begin(), part.end(), number);
  if (error != std::errc() || end != part.end())
    return std::nullopt;
  return number;
}

bool matches(std::string_view pattern, std::string_view name) {
  return std::ranges::equal(partsOf(pattern), partsOf(name),
                            [](std::string_view wanted, std::string_view part) {
                              return wanted == "*" || wanted == part;
                            });
}

bool isWithin(std::string_view name, std::string_view module) {
  return module.empty() ||
         (name.starts_with(module) &&
          (name.size() == module.size() || name[module.size()] == '.'));
}

std::string_view parentOf(std::string_view name) {
  size_t dot = name.rfind('.');
  return name.substr(0, dot == std::string_view::npos ? 0 : dot);
}

std::optional<int64_t> layerNumber(std::string_view name,
                                   std::string_view prefix) {
  if (name == prefix || !isWithin(name, prefix))
    return std::nullopt;
  name.remove_prefix(prefix.empty() ? 0 : prefix.size() + 1);
  return asNumber(partsOf(name).front());
}

/// Returns the start and the end of the first part that is a number, looking
/// from the offset `from` on.
static std::optional<std::pair<size_t, size_t>>
findNumber(std::string_view name, size_t from = 0) {
  for (size_t end = 0; from < name.size(); from = end + 1) {
    end = std::min(name.find('.', from), name.size());
    if (end > from && name.find_first_not_of("0123456789", from) >= end)
      return std::pair(from, end);
  }
  return std::nullopt;
}

std::string_view layerOf(std::string_view name) {
  auto number = findNumber(name);
  return name.substr(0, number ? number->second : 0);
}

std::string generalize(std::string_view name) {
  std::string pattern(name);
  for (size_t from = 0; auto number = findNumber(pattern, from);) {
    from = number->first;
    pattern.replace(from, number->second - from, "*");
  }
  return pattern;
}

std::string suggestPattern(std::string_view pattern,
                           const std::vector<std::string> &names) {
  bool hasWildcard = pattern.find('*') != std::string_view::npos;
  std::set<std::string> candidates;
  for (const std::string &name : names) {
    std::string candidate;
    for (std::string_view part : partsOf(name))
      (candidate += candidate.empty() ? "" : ".") +=
          hasWildcard && asNumber(part) ? "*" : part;
    candidates.insert(candidate);
  }
  return suggest(pattern, {candidates.begin(), candidates.end()});
}

} // namespace distopt
