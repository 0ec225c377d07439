#ifndef DISTOPT_LIB_RUNTIME_JOB_RANKLISTS_H
#define DISTOPT_LIB_RUNTIME_JOB_RANKLISTS_H

#include <cstdint>
#include <map>
#include <string>
#include <vector>

/// These functions describe many ranks in a text that is short enough for a
/// cluster of any size.
namespace distopt {

/// Returns a text such as `rank 3` or `ranks 0 to 5, 7`. The ranks must ascend.
std::string nameRanks(const std::vector<int64_t> &ranks);

/// Returns a note for each distinct text, with the ranks that have it. The
/// rarest come first, since they are the likeliest cause.
std::string notesByRank(const std::map<int64_t, std::string> &texts);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_JOB_RANKLISTS_H
