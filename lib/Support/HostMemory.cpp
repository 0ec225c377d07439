#include "distopt/Support/HostMemory.h"

#include <fstream>
#include <optional>
#include <sstream>

namespace distopt {
namespace {

/// Returns the number that follows `key` on a line, or with no key the file's
/// first number.
std::optional<int64_t> numberIn(const Path &file, std::string_view key = {}) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);)
    if (int64_t number = 0;
        line.starts_with(key) &&
        std::istringstream(line.substr(key.size())) >> number)
      return number;
  return std::nullopt;
}

/// The file names that one version of cgroups uses.
struct Hierarchy {
  std::string_view controller, mount, limit, usage, statPrefix;
};

/// Cached files count as used, but give way when memory is wanted.
int64_t roomIn(const Path &group, const Hierarchy &names) {
  std::optional<int64_t> limit = numberIn(group / names.limit);
  if (!limit)
    return INT64_MAX;
  int64_t used = numberIn(group / names.usage).value_or(0);
  for (const char *cache : {"active_file ", "inactive_file "})
    used -=
        numberIn(group / "memory.stat", std::string(names.statPrefix) + cache)
            .value_or(0);
  return std::max<int64_t>(*limit - std::max<int64_t>(used, 0), 0);
}

} // namespace

int64_t availableHostBytes(const Path &root) {
  int64_t available = INT64_MAX;
  if (auto free = numberIn(root / "proc/meminfo", "MemAvailable:"))
    available =
        1024 *
        (*free + numberIn(root / "proc/meminfo", "SwapFree:").value_or(0));

  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    for (const Hierarchy &names :
         {Hierarchy{"::", "sys/fs/cgroup", "memory.max", "memory.current", ""},
          Hierarchy{":memory:", "sys/fs/cgroup/memory", "memory.limit_in_bytes",
                    "memory.usage_in_bytes", "total_"}}) {
      size_t found = line.find(names.controller);
      if (found == std::string::npos)
        continue;
      Path group = root / names.mount;
      available = std::min(available, roomIn(group, names));
      for (const Path &part :
           Path(line.substr(found + names.controller.size())).relative_path())
        available = std::min(available, roomIn(group /= part, names));
    }
  }
  return available;
}

} // namespace distopt
