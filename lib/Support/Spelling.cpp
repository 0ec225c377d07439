#include "distopt/Support/Spelling.h"

#include "distopt/Support/Error.h"

#include <algorithm>
#include <numeric>

namespace distopt {

/// No real name is longer than this. Longer text is truncated, so that a
/// message about it stays short.
static constexpr size_t kLongestName = 400;

std::string inQuotes(std::string_view text) {
  std::string quoted = "\"";
  // A control character could start a line of its own, or command a terminal.
  for (char letter : text.substr(0, kLongestName))
    if (std::iscntrl(static_cast<unsigned char>(letter)))
      quoted += concat("\\x", std::hex, letter >> 4, letter & 15);
    else
      quoted += letter;
  return quoted + (text.size() > kLongestName ? "...\"" : "\"");
}

static size_t editDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

std::string suggest(std::string_view name,
                    const std::vector<std::string> &candidates) {
  if (candidates.empty())
    return "";
  auto distance = [&](const std::string &to) {
    return editDistance(name.substr(0, kLongestName),
                        std::string_view(to).substr(0, kLongestName));
  };
  const std::string &best = *std::ranges::min_element(candidates, {}, distance);
  if (2 * distance(best) <= std::max(name.size(), best.size()))
    return "\nnote: did you mean " + inQuotes(best) + "?";

  constexpr size_t kMostListed = 12;
  std::string list;
  for (size_t i = 0; i < std::min(candidates.size(), kMostListed); ++i)
    list += (i == 0 ? "" : ", ") + inQuotes(candidates[i]);
  return "\nnote: the choices are " + list +
         (candidates.size() > kMostListed ? " and others" : "");
}

} // namespace distopt
