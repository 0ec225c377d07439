#ifndef DISTOPT_TOOLS_DESTINATIONS_H
#define DISTOPT_TOOLS_DESTINATIONS_H

#include "distopt/Support/Error.h"
#include "distopt/Support/Files.h"

#include <vector>

namespace distopt {

/// Paths with the options that name them. One that was not given is empty.
using NamedPaths = std::vector<std::pair<std::string, std::string>>;

/// Fails now, and not after the work, if a file of `written` cannot be written,
/// or would replace another of these.
inline void requireDestinations(const NamedPaths &written, NamedPaths kept) {
  for (const auto &[option, path] : written) {
    if (path.empty() || isDeviceOrPipe(path))
      continue;
    requireWritableFile(path);
    for (const auto &[other, taken] : kept)
      if (!taken.empty() && isSamePlace(path, taken))
        throw errorIn(path, option, " would replace the file of ", other);
    kept.emplace_back(option, path);
  }
}

} // namespace distopt

#endif // DISTOPT_TOOLS_DESTINATIONS_H
