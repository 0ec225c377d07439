#include "FailureReport.h"

#include "RankLists.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Json.h"

#include <algorithm>

namespace distopt {

std::string RankStatus::toText() const {
  return distopt::toText(
      Json::array({position.where, position.isWaiting, cause, detail}));
}

RankStatus RankStatus::fromText(std::string_view text) {
  Json parts = parseJson(text, "another rank's status");
  return {{parts.at(0), parts.at(1)}, parts.at(2), parts.at(3)};
}

std::string FailureReport::toText(int64_t numRanks) const {
  using Cause = RankStatus::Cause;
  std::vector<int64_t> silent, busy;
  std::map<int64_t, std::string> places;
  for (int64_t rank = 0; rank < numRanks; ++rank)
    if (!statuses.contains(rank))
      silent.push_back(rank);
  for (const auto &[rank, status] : statuses) {
    places[rank] = status.position.where;
    if (!status.position.isWaiting)
      busy.push_back(rank);
  }
  const auto &[firstRank, first] = *std::ranges::min_element(
      statuses, {}, [](const auto &entry) { return entry.second.cause; });

  std::string cause = concat("rank ", firstRank, ": ", first.detail);
  if (first.cause == Cause::Signal)
    cause = "stopped by " + first.detail;
  if (first.cause == Cause::Timeout)
    cause = concat("no progress for ", first.detail,
                   busy.empty() || !silent.empty()
                       ? ""
                       : ", since the others wait for " + nameRanks(busy));
  // A launcher answers a death with signals, and a network with errors.
  if (!silent.empty())
    cause = concat("no answer from ", nameRanks(silent),
                   ", dead or stuck outside a step\nnote: ", cause);
  return cause + notesByRank(places);
}

} // namespace distopt
