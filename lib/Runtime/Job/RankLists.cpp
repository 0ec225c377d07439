#include "RankLists.h"

#include "distopt/Support/Error.h"

#include <algorithm>

namespace distopt {

static constexpr size_t kMaxListed = 12;

std::string nameRanks(const std::vector<int64_t> &ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t first = 0, listed = 0; first < ranks.size(); ++listed) {
    if (listed == kMaxListed)
      return concat(text, " and ", ranks.size() - first, " more");
    size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1)
      ++last;
    text += concat(first == 0 ? "" : ", ", ranks[first]);
    if (last > first)
      text += concat(last == first + 1 ? ", " : " to ", ranks[last]);
    first = last + 1;
  }
  return text;
}

std::string notesByRank(const std::map<int64_t, std::string> &texts) {
  std::map<std::string, std::vector<int64_t>> ranksOf;
  for (const auto &[rank, text] : texts)
    ranksOf[text].push_back(rank);
  std::vector<std::pair<std::string, std::vector<int64_t>>> groups(
      ranksOf.begin(), ranksOf.end());
  std::ranges::sort(groups, {}, [](const auto &group) {
    return std::pair(group.second.size(), group.second.front());
  });

  std::string notes;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (i == kMaxListed)
      return concat(notes, "\nnote: and ", groups.size() - i, " more");
    notes +=
        concat("\nnote: ", nameRanks(groups[i].second), ": ", groups[i].first);
  }
  return notes;
}

} // namespace distopt
